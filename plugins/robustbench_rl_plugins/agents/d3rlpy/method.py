"""A d3rlpy agent's scalers, and each algorithm's way of choosing an action."""

import math

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Policy, Rng, StepContext
from robustbench_rl.plugin import BuildContext, InspectContext
from robustbench_rl_plugins.agents.checkpoints import examine, misfit, pixel_scale, spaces_in_words
from robustbench_rl_plugins.agents.d3rlpy import D3rlpyConfig
from robustbench_rl_plugins.agents.d3rlpy.networks import Head, QHead
from robustbench_rl_plugins.agents.d3rlpy.saved import D3File

SQUASHED = ("awac", "bc", "cal_ql", "cql", "ddpg", "iql", "prdc", "rebrac", "sac", "td3", "td3_plus_bc")
LATENT = ("plas", "plas_with_perturbation")
SAMPLED = ("bcq", "bear", "crr")
DISCRETE = ("discrete_bc", "discrete_bcq", "discrete_cql", "discrete_sac", "double_dqn", "dqn", "nfq")
UNUSED = r"(targ_\w+|vae_encoder|value_func|log_temp|log_alpha)\..+|(policy|imitator)\._logstd(\.\w+)?"


class D3rlpyPolicy(Policy):
    """Acts as `algo.predict` does. The mean of its critics is `algo.predict_value`."""

    heeds_masks = heeds_starts = False

    obs_shift: Tensor
    obs_scale: Tensor
    obs_std: Tensor | None
    action_middle: Tensor
    action_reach: Tensor

    def __init__(self, context: BuildContext[D3rlpyConfig]) -> None:
        super().__init__()
        task, file = context.task, D3File.read(context.config.path)
        layers, self.algorithm, self.params = file.layers, file.algorithm, file.params
        if self.algorithm not in (*SQUASHED, *LATENT, *SAMPLED, *DISCRETE):
            raise layers.refusal(f"the algorithm '{self.algorithm}'")
        if not all(isinstance(size, int) for size in file.observation_shape):
            raise layers.refusal("a tuple of observations")
        self.shape, self.discrete = tuple(file.observation_shape), self.algorithm in DISCRETE
        fits = self.shape in (task.input_shape, (math.prod(task.input_shape),))
        fits &= task.discrete or not task.choices  # d3rlpy has no actions of several parts
        if not fits or (self.discrete, file.action_size) != (task.discrete, task.action_size):
            raise misfit(layers.source, spaces_in_words(self.shape, file.action_size, self.discrete), task)
        self._read_scalers(file, context)

        def head(name: str, role: str) -> Head | None:
            present = layers.has(f"{name}._fc") or layers.has(f"{name}._mu")
            return Head(file, name, factory(role)) if present else None

        def factory(role: str) -> str:
            return f"{role}_encoder_factory" if f"{role}_encoder_factory" in file.params else "encoder_factory"

        self.actor = head("policy", "actor") or head("imitator", "imitator")
        self.decoder, self.residual = head("vae_decoder", "imitator"), head("perturbation", "actor")
        self.log_std = layers.linear("policy._logstd") if self.algorithm in ("bear", "crr") else None
        self.critics, outputs = nn.ModuleList(), task.action_size if self.discrete else 1
        while layers.has(f"q_funcs.{len(self.critics)}._fc"):
            self.critics.append(QHead(file, f"q_funcs.{len(self.critics)}", factory("critic"), outputs))
        layers.finish(UNUSED)

    def _read_scalers(self, file: D3File, context: BuildContext[D3rlpyConfig]) -> None:
        kind, saved = file.part("observation_scaler")
        if kind == "standard":
            shift, scale = torch.tensor(saved["mean"]), torch.tensor(saved["std"]) + saved["eps"]
        elif kind == "min_max":
            shift, scale = _middle_and_reach(saved)
        elif kind in ("none", "pixel"):
            shift, scale = torch.zeros(()), torch.tensor(255 / pixel_scale(context.task) if kind == "pixel" else 1.0)
        else:
            raise file.layers.refusal(f"the observation scaler '{kind}'")
        self.register_buffer("obs_shift", shift)
        self.register_buffer("obs_scale", scale)
        frame = context.task.observation_space.shape
        newest = scale.expand(self.shape).reshape(-1, *frame)[-1].clone()
        self.register_buffer("obs_std", newest if kind == "standard" else None)

        kind, saved = file.part("action_scaler")
        if kind not in ("none", "min_max"):
            raise file.layers.refusal(f"the action scaler '{kind}'")
        middle, reach = _middle_and_reach(saved) if kind == "min_max" else (torch.zeros(()), torch.ones(()))
        self.register_buffer("action_middle", middle)
        self.register_buffer("action_reach", reach)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        x = self._scaled(observation)
        if self.discrete:
            return self._scores(x)
        assert self.actor
        action = self._best_of_samples(x, context.rng) if self.algorithm in SAMPLED else self.actor(x).tanh()
        if self.algorithm in LATENT:
            assert self.decoder
            action = self.decoder(x, 2 * action)
            action = self._nudged(self.residual, x, action) if self.residual else action
        return self.action_middle + self.action_reach * action

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        if not self.critics:
            return super().q(observation, action)
        x = self._scaled(observation)
        if self.discrete:
            return torch.cat([critic(x).gather(1, action[:, None]) for critic in self.critics], 1)
        return torch.cat([critic(x, (action - self.action_middle) / self.action_reach) for critic in self.critics], 1)

    def _scaled(self, observation: Tensor) -> Tensor:
        return (observation.reshape(-1, *self.shape) - self.obs_shift) / self.obs_scale

    def _scores(self, x: Tensor) -> Tensor:
        if self.actor and self.algorithm != "discrete_bcq":
            return self.actor(x)
        values = torch.stack([critic(x) for critic in self.critics]).mean(0)
        if self.actor is None:
            return values
        # BCQ allows only the actions that its imitator finds likely. The others are put below those by how unlikely
        # they are, so that an attack has a gradient towards them too.
        logits = self.actor(x)
        excess = logits - logits.amax(1, keepdim=True) - math.log(self.params["action_flexibility"])
        return torch.where(excess > 0, values - values.amin(1, keepdim=True) + 1e-5, excess)

    def _nudged(self, residual: Head, x: Tensor, action: Tensor) -> Tensor:
        return (action + self.params["action_flexibility"] * residual(x, action).tanh()).clamp(-1, 1)

    def _best_of_samples(self, x: Tensor, rng: Rng) -> Tensor:
        """BCQ and BEAR take the sample that their first critic prefers. CRR draws one by the softmax of its value."""
        assert self.actor
        batch, count, size = len(x), self.params["n_action_samples"], self.actor.last.out_features
        repeated = x.repeat_interleave(count, 0)
        if self.log_std is None:
            assert self.decoder
            latent = rng.normal((batch, count, 2 * size)).clamp(-0.5, 0.5).flatten(0, 1)
            actions = self._nudged(self.actor, repeated, self.decoder(repeated, latent))
        else:
            hidden, bear = self.actor.encoder(x)[:, None], self.algorithm == "bear"
            mean, std = self.actor.last(hidden), self.log_std(hidden).clamp(-20, 2).exp()
            noise = std * rng.normal((batch, count, size))
            actions = ((mean + noise).tanh() if bear else (mean.tanh() + noise).clamp(-1, 1)).flatten(0, 1)
        with torch.no_grad():
            if self.algorithm == "crr":
                values = torch.stack([critic(repeated, actions) for critic in self.critics]).mean(0).view(batch, count)
                chosen = (values.softmax(1).cumsum(1) < rng.uniform((batch, 1))).sum(1).clamp_max(count - 1)
            else:
                chosen = self.critics[0](repeated, actions).view(batch, count).argmax(1)
        return actions.view(batch, count, size)[torch.arange(batch, device=x.device), chosen]


def _middle_and_reach(saved: dict[str, list[float]]) -> tuple[Tensor, Tensor]:
    low, high = torch.tensor(saved["minimum"]).float(), torch.tensor(saved["maximum"]).float()
    return (high + low) / 2, (high - low) / 2


def inspect(context: InspectContext[D3rlpyConfig]) -> None:
    policy = D3rlpyPolicy(context)
    examine(policy, context, has_critic=bool(policy.critics))
