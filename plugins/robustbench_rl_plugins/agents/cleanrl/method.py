"""Rebuilding CleanRL's networks, which the names of their layers tell apart. Activations are the scripts' own."""

import math
import re

import torch
from torch import Tensor, nn

from robustbench_rl.kit import ActionRange, Policy, StepContext
from robustbench_rl.plugin import BuildContext, InspectContext, Task
from robustbench_rl_plugins.agents.checkpoints import (
    StateDict,
    examine,
    misfit,
    other_environment,
    pixel_scale,
    spaces_in_words,
    with_gumbel,
)
from robustbench_rl_plugins.agents.cleanrl import CleanRlConfig
from robustbench_rl_plugins.agents.cleanrl.saved import Saved

# By a layer that only that algorithm has. DDPG's actor is TD3's, and RPO's is PPO's.
ALGORITHMS = {
    "actor_mean.0": "ppo",
    "actor.0": "discrete-ppo",
    "actor": "discrete-ppo",
    "fc_mean": "sac",
    "fc_mu": "td3",
    "network.0": "dqn",
}


class CleanRlPolicy(Policy):
    """Takes the mean action, or the best discrete one, unless it is to sample."""

    heeds_masks = heeds_starts = False

    obs_std: Tensor | None
    log_std: Tensor | None
    atoms: Tensor | None

    def __init__(self, context: BuildContext[CleanRlConfig]) -> None:
        super().__init__()
        task, config = context.task, context.config
        saved = Saved(config.path)
        layers = saved.actor
        self.algorithm = next((name for layer, name in ALGORITHMS.items() if layers.has(layer)), "")
        if not self.algorithm:
            raise layers.refusal(f"a network with the layer {next(iter(layers.tensors))}")
        self.samples = not config.deterministic
        body, head = _actor(self.algorithm, layers)
        self.body, self.head = nn.Sequential(*body), head
        self.spread = layers.linear("fc_logstd") if self.algorithm == "sac" else None
        self.register_buffer("log_std", layers.take("actor_logstd") if self.algorithm == "ppo" else None)
        self.register_buffer("atoms", layers.tensors.pop("atoms", None))
        self.divisor = 255 / pixel_scale(task) if isinstance(body[0], nn.Conv2d) else None
        self._require_fit(layers, task)
        unbounded = self.algorithm == "ppo" and not task.action_space.is_bounded()  # type: ignore[union-attr]
        self.range = None if task.choices or unbounded else ActionRange(task)
        if self.range and self.algorithm != "ppo":
            _require_bounds(layers, self.range, task)
        layers.finish(r"critic\..+")
        self.critics = nn.ModuleList(_critic(each) for each in saved.critics)
        self.normalizer = saved.normalizer(
            config.normalize, task, needed=self.algorithm == "ppo" and not task.normalizes
        )
        self.register_buffer("obs_std", self.normalizer.std[-1] if self.normalizer else None)

    def _require_fit(self, layers: StateDict, task: Task) -> None:
        inputs = self.body[0].get_parameter("weight").shape[1]
        theirs = (inputs, 84, 84) if self.divisor else (inputs,)
        ours = task.input_shape if self.divisor else (math.prod(task.input_shape),)
        actions = self.head.out_features // (1 if self.atoms is None else len(self.atoms))
        discrete = self.algorithm in ("discrete-ppo", "dqn")
        if (theirs, actions, discrete) != (ours, task.action_size, bool(task.choices)):
            raise misfit(layers.source, spaces_in_words(theirs, actions, discrete), task)

    @property
    def has_critic(self) -> bool:
        return self.algorithm == "dqn" or bool(self.critics)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        hidden = self.body(self._features(observation))
        output = self._output(hidden)
        if self.samples and self.algorithm == "discrete-ppo":
            output = with_gumbel(output, context.rng)
        elif self.samples and self.algorithm in ("ppo", "sac"):
            log_std = 3.5 * self.spread(hidden).tanh() - 1.5 if self.spread else self.log_std  # SAC's is from −5 to 2
            assert log_std is not None
            output = output + log_std.exp() * context.rng.normal(output.shape)
        if self.range is None:
            return output
        return self.range.clip(output) if self.algorithm == "ppo" else self.range.to_task(output.tanh())

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        if not self.has_critic:
            return super().q(observation, action)
        features = self._features(observation)
        if self.algorithm == "dqn":
            return self._output(self.body(features)).gather(1, action[:, None])
        return torch.cat([critic(torch.cat([features, action], 1)) for critic in self.critics], 1)

    def _output(self, hidden: Tensor) -> Tensor:
        output = self.head(hidden)
        return output if self.atoms is None else output.unflatten(1, (-1, len(self.atoms))).softmax(2) @ self.atoms

    def _features(self, observation: Tensor) -> Tensor:
        observation = self.normalizer(observation) if self.normalizer else observation
        return observation / self.divisor if self.divisor else observation.flatten(1)


def _actor(algorithm: str, layers: StateDict) -> tuple[list[nn.Module], nn.Linear]:
    """The hidden layers, and the last."""
    for key, tensor in layers.tensors.items():
        if (found := re.fullmatch(r"(?!critic)(.+)\.weight", key)) and tensor.ndim == 1:
            kind = "BatchNorm" if f"{found[1]}.running_mean" in layers.tensors else "LayerNorm"
            raise layers.refusal(f"a {kind} as its layer {found[1]}")
    if algorithm in ("sac", "td3"):
        return _hidden(layers), layers.linear("fc_mean" if algorithm == "sac" else "fc_mu")
    if layers.has("network.0") and layers.tensors["network.0.weight"].ndim == 4:
        body = [*layers.nature_cnn("network"), layers.linear("network.7"), nn.ReLU()]
        return body, layers.linear("network.9" if algorithm == "dqn" else "actor")
    name = {"ppo": "actor_mean", "discrete-ppo": "actor", "dqn": "network"}[algorithm]
    *body, head = layers.mlp(name, nn.ReLU if algorithm == "dqn" else nn.Tanh)
    if later := next((key for key in layers.tensors if key.startswith(f"{name}.")), None):
        raise layers.refusal(f"more or less than one activation before the layer {later.rpartition('.')[0]}")
    if not body:
        raise layers.refusal("a network with no hidden layer")
    assert isinstance(head, nn.Linear)
    return body, head


def _hidden(layers: StateDict) -> list[nn.Module]:
    return [layers.linear("fc1"), nn.ReLU(), layers.linear("fc2"), nn.ReLU()]


def _critic(layers: StateDict) -> nn.Module:
    critic = nn.Sequential(*_hidden(layers), layers.linear("fc3"))
    layers.finish("")
    return critic


def _require_bounds(layers: StateDict, ours: ActionRange, task: Task) -> None:
    """A script with several environments saves a row for each."""
    middle, reach = (layers.take(name).reshape(-1, task.action_size)[0] for name in ("action_bias", "action_scale"))
    if not (torch.allclose(middle, ours.middle, atol=1e-6) and torch.allclose(reach, ours.reach)):
        theirs = f"actions from {(middle - reach).numpy()} to {(middle + reach).numpy()}"
        raise other_environment(
            layers.source, theirs, f"{task.env_id}'s are from {ours.low.numpy()} to {ours.high.numpy()}"
        )


def inspect(context: InspectContext[CleanRlConfig]) -> None:
    policy = CleanRlPolicy(context)
    examine(policy, context, has_critic=policy.has_critic)
