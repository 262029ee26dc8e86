"""Rebuilding Stable-Baselines3's MLP policies. A tensor that is not accounted for refuses the whole file."""

import io
import re
from collections.abc import Callable

import torch
from torch import Tensor, nn

from robustbench_rl.kit import ActionRange, Policy, StepContext, try_policy
from robustbench_rl.plugin import BuildContext, InputError
from robustbench_rl_plugins.agents.sb3 import Sb3Config
from robustbench_rl_plugins.agents.sb3.archive import Archive, member
from robustbench_rl_plugins.agents.sb3.normalize import read_statistics

ACTIVATION_NAMES = "CELU ELU GELU Hardswish Hardtanh LeakyReLU Mish ReLU ReLU6 SELU SiLU Sigmoid Softplus Softsign Tanh"
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    f"torch.nn.modules.activation.{name}": getattr(nn, name) for name in ACTIVATION_NAMES.split()
}
FLATTEN = "stable_baselines3.common.torch_layers.FlattenExtractor"

# What only training uses: value functions, exploration noise, and the twin of each network that is rebuilt.
UNUSED = re.compile(
    r"(mlp_extractor\.value_net\.\d+|value_net|actor\.log_std|actor_target\.mu\.\d+|critic\.qf\d+\.\d+"
    r"|q_net_target\.q_net\.\d+)\.(weight|bias)|(actor\.)?log_std"
)


class Layers:
    """Takes tensors out of a state dict, as layers."""

    def __init__(self, archive: Archive) -> None:
        self.path = archive.path
        content = member(archive.path, "policy.pth")
        try:
            self.tensors = dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
        except Exception:
            raise InputError(
                f"policy.pth in {self.path} is damaged, or holds more than tensors. Nothing was run"
            ) from None
        if (extractor := archive.class_option("features_extractor_class", FLATTEN)) != FLATTEN:
            raise self.refusal(f"the features extractor {extractor}")
        default = "torch.nn.modules.activation." + ("Tanh" if archive.family == "on-policy" else "ReLU")
        if (activation := archive.class_option("activation_fn", default)) not in ACTIVATIONS:
            raise self.refusal(f"the activation {activation}")
        self.activation = ACTIVATIONS[activation]

    def refusal(self, part: str) -> InputError:
        return InputError(f"{self.path} uses {part}, which cannot be rebuilt. Load it yourself, with the python agent")

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.tensors

    def linear(self, name: str) -> nn.Linear:
        if not self.has(name) or self.tensors[f"{name}.weight"].ndim != 2:
            raise self.refusal(f"something other than a linear layer as {name}")
        layer = nn.Linear(*reversed(self.tensors[f"{name}.weight"].shape))
        layer.load_state_dict({part: self.tensors.pop(f"{name}.{part}") for part in ("weight", "bias")})
        return layer

    def hidden(self, name: str) -> list[nn.Module]:
        """Linear layers, each with the activation after it."""
        layers: list[nn.Module] = []
        while self.has(f"{name}.{len(layers)}"):
            layers += [self.linear(f"{name}.{len(layers)}"), self.activation()]
        return layers

    def finish(self) -> None:
        if left := [name for name in self.tensors if not UNUSED.fullmatch(name)]:
            raise self.refusal(f"the layer {left[0]}")


class Sb3Policy(Policy):
    """Acts as `model.predict(observation, deterministic=True)` does. Its critics are the target critics."""

    obs_mean: Tensor | None
    obs_std: Tensor | None

    def __init__(self, context: BuildContext[Sb3Config]) -> None:
        super().__init__()
        task, config, archive = context.task, context.config, Archive.open(context.config.path)
        archive.require_fit(task)
        statistics = read_statistics(config.normalize, task.input_shape) if config.normalize else None
        self.register_buffer("obs_mean", torch.tensor(statistics.mean) if statistics else None)
        self.register_buffer("obs_std", torch.tensor(statistics.std) if statistics else None)
        self.obs_clip = statistics.clip if statistics else 0.0
        self.range = None if task.discrete else ActionRange(task)
        self.squashes = archive.family in ("sac", "td3") or archive.option("squash_output") == "True"

        layers = Layers(archive)
        self.actor = nn.Sequential(*_actor(archive, layers))
        self.critics = nn.ModuleList()
        while layers.has(f"critic_target.qf{len(self.critics)}.0"):
            self.critics.append(nn.Sequential(*layers.hidden(f"critic_target.qf{len(self.critics)}")[:-1]))
        layers.finish()

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        output = self.actor(self._features(observation))
        if self.range is None:
            return output
        return self.range.to_task(output.tanh()) if self.squashes else self.range.clip(output)

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.range is None:
            return self.actor(self._features(observation)).gather(1, action[:, None])
        joined = torch.cat([self._features(observation), self.range.to_unit(action)], 1)
        return torch.stack([critic(joined).mean(1) for critic in self.critics], 1)  # TQC's are quantiles

    def _features(self, observation: Tensor) -> Tensor:
        if self.obs_mean is not None and self.obs_std is not None:
            observation = ((observation - self.obs_mean) / self.obs_std).clamp(-self.obs_clip, self.obs_clip)
        return observation.flatten(1).float()


def _actor(archive: Archive, layers: Layers) -> list[nn.Module]:
    """The layers up to, and without, a final tanh."""
    if archive.family == "on-policy":
        shared = layers.hidden("mlp_extractor.shared_net")  # releases before 1.8 could share layers
        return [*shared, *layers.hidden("mlp_extractor.policy_net"), layers.linear("action_net")]
    if archive.family != "sac":
        found = layers.hidden("actor.mu" if archive.family == "td3" else "q_net.q_net")[:-1]
        if not found:
            raise layers.refusal("an unknown network")
        return found
    latent = layers.hidden("actor.latent_pi")
    if layers.has("actor.mu"):
        return [*latent, layers.linear("actor.mu")]
    limit = float(archive.option("clip_mean", 2.0))  # state-dependent exploration clips the mean
    return [*latent, layers.linear("actor.mu.0"), nn.Hardtanh(-limit, limit)]


def inspect(context: BuildContext[Sb3Config]) -> None:
    try_policy(Sb3Policy(context), context.task)
