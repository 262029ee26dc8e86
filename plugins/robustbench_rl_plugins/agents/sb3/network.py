"""Rebuilding a policy's networks from its zip. A tensor that is not accounted for refuses the whole file."""

import torch
from torch import Tensor, nn

from robustbench_rl.kit import ActionRange, Rng, State, bit_scores
from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import StateDict, is_state_dict, load_tensors, with_gumbel
from robustbench_rl_plugins.agents.sb3.archive import RIGHT_FILE, Archive, member
from robustbench_rl_plugins.agents.sb3.inputs import Parts
from robustbench_rl_plugins.agents.sb3.policy import Sb3Network
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE

ACTIVATION_NAMES = "CELU ELU GELU Hardswish Hardtanh LeakyReLU Mish ReLU ReLU6 SELU SiLU Sigmoid Softplus Softsign Tanh"
ACTIVATIONS: dict[str, type[nn.Module]] = {
    f"torch.nn.modules.activation.{name}": getattr(nn, name) for name in ACTIVATION_NAMES.split()
}
EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]

RENORM = ("ra_mean", "ra_var", "scale", "bias", "steps")

# What only training uses: value functions, and the twin of each network that is rebuilt.
UNUSED = (
    r"(mlp_extractor\.value_net|value_net|lstm_critic|critic|(vf_)?features_extractor"
    r"|(actor|q_net|quantile_net)_target)\..+"
)


class Features(nn.Module):
    """Each key of the observation, flattened or through a CNN, side by side."""

    def __init__(self, archive: Archive, layers: StateDict, name: str) -> None:
        super().__init__()
        spaces, self.parts = archive.spaces.observations, nn.ModuleList()
        scaled = archive.flag("normalize_images", True)
        self.pixels = {key: scaled and space.is_image for key, space in spaces.items()}
        for key in spaces:
            own = name if key == WHOLE else f"{name}.extractors.{key}"
            if layers.has(f"{own}.cnn.0"):
                self.parts.append(
                    nn.Sequential(*layers.nature_cnn(f"{own}.cnn"), layers.linear(f"{own}.linear.0"), nn.ReLU())
                )
            else:
                self.parts.append(nn.Flatten())

    def forward(self, parts: Parts) -> Tensor:
        scaled = (parts[key] / 255 if pixels else parts[key] for key, pixels in self.pixels.items())
        features = [network(each) for network, each in zip(self.parts, scaled, strict=True)]
        return torch.cat(features, 1) if len(features) > 1 else features[0]


class Spread(nn.Module):
    """The standard deviation of a Gaussian policy, from its last hidden layer."""

    log_std: Tensor | None

    def __init__(self, archive: Archive, layers: StateDict, name: str) -> None:
        super().__init__()
        self.layer = layers.linear(name) if layers.has(name) else None
        self.register_buffer("log_std", None if self.layer else layers.take(name))
        self.expln = archive.flag("use_expln")

    def forward(self, latent: Tensor) -> Tensor:
        if (log_std := self.log_std) is None:
            assert self.layer
            return self.layer(latent).clamp(-20, 2).exp()
        std = log_std.exp()
        if log_std.ndim == 1:
            return std
        if self.expln:
            std = torch.where(log_std > 0, (log_std + 1e-6).log1p() + 1, std)
        return (latent.square() @ std.square() + 1e-6).sqrt()  # state-dependent exploration


class Renorm(nn.Module):
    """CrossQ's batch renormalisation, with its running statistics fixed."""

    def __init__(self, layers: StateDict, name: str, epsilon: float) -> None:
        super().__init__()
        mean, variance, scale, bias, _ = (layers.take(f"{name}.{part}") for part in RENORM)
        self.mean, self.std, self.scale, self.bias = map(nn.Buffer, (mean, (variance + epsilon).sqrt(), scale, bias))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * ((x - self.mean) / self.std) + self.bias


class RebuiltNetwork(Sb3Network):
    """Its critics are the target critics, where it has any."""

    def __init__(self, archive: Archive, task: Task) -> None:
        super().__init__()
        family, layers = archive.family, _layers(archive)
        if (extractor := archive.class_option("features_extractor_class", EXTRACTORS[0])) not in EXTRACTORS:
            raise layers.refusal(f"the features extractor {extractor}")

        self.family, self.actions = family, task.action_size
        self.range = None if task.choices else ActionRange(task)
        self.squashes = _squashes(archive)
        self.epsilon = float(archive.data.get("exploration_rate") or 0)
        self.features = Features(archive, layers, _extractor(family, layers))
        self.cells = nn.ModuleList(_lstm(layers))
        body, head = _actor(archive, layers)
        self.body, self.head = nn.Sequential(*body), nn.Sequential(*head)
        gaussian = {"on-policy": "log_std", "sac": "actor.log_std"}.get(family)
        self.spread = Spread(archive, layers, gaussian) if gaussian and self.range else None
        self.critics, owner = nn.ModuleList(), "critic" if archive.is_from("crossq") else "critic_target"
        while family in ("sac", "td3") and (critic := _sequence(archive, layers, f"{owner}.qf{len(self.critics)}")):
            self.critics.append(nn.Sequential(*critic[:-1]))
        self.critic_features = Features(archive, layers, f"{owner}.features_extractor") if self.critics else None
        layers.finish(UNUSED)
        self.recurrent, self.has_critic = bool(self.cells), bool(self.critics) or family in ("dqn", "qrdqn")

    def forward(self, parts: Parts, memory: State, rng: Rng | None) -> tuple[Tensor, State]:
        latent, following = self.features(parts), []
        for index, cell in enumerate(self.cells):
            following.append(cell(latent, memory[index] if memory else None))
            latent = following[-1][0]
        latent = self.body(latent)
        output = self.head(latent)
        if self.family == "qrdqn":
            output = output.unflatten(1, (-1, self.actions)).mean(1)
        if not self.range and output.shape[1] < self.actions:
            output = bit_scores(output)
        if rng:
            output = self._sampled(output, latent, rng)
        if self.range:
            output = self.range.to_task(output.tanh()) if self.squashes else self.range.clip(output)
        return output, following

    def q(self, parts: Parts, action: Tensor) -> Tensor:
        if self.range is None or self.critic_features is None:
            return self(parts, None, None)[0].gather(1, action[:, None])
        joined = torch.cat([self.critic_features(parts), self.range.to_unit(action)], 1)
        return torch.stack([critic(joined).mean(1) for critic in self.critics], 1)  # TQC's are quantiles

    def _sampled(self, output: Tensor, latent: Tensor, rng: Rng) -> Tensor:
        if self.spread:
            return output + self.spread(latent) * rng.normal(output.shape)
        if self.family == "on-policy":
            return with_gumbel(output, rng)
        if self.family in ("dqn", "qrdqn"):  # ε-greedy: now and then, one action is lifted above the rest
            explores, which = rng.uniform((len(output), 2)).T
            lifted = (
                nn.functional.one_hot((which * self.actions).long(), self.actions) * (explores < self.epsilon)[:, None]
            )
            return output + lifted * (output.amax(1, keepdim=True) - output + 1).detach()
        return output


def _layers(archive: Archive) -> StateDict:
    if not is_state_dict(tensors := load_tensors(member(archive.path, "policy.pth"))):
        raise InputError(
            f"policy.pth in {archive.path} is damaged, or holds more than tensors. Nothing was run. {RIGHT_FILE}"
        )
    return StateDict(archive.path, tensors)


def _squashes(archive: Archive) -> bool:
    by_default = archive.family == "ars" and "ARSLinearPolicy" not in archive.data["policy_class"].get("__init__", "")
    return archive.family in ("sac", "td3") or archive.flag("squash_output", by_default)


def _extractor(family: str, layers: StateDict) -> str:
    if any(name.startswith("pi_features_extractor.") for name in layers.tensors):
        return "pi_features_extractor"
    owner = {"sac": "actor.", "td3": "actor.", "dqn": "q_net.", "qrdqn": "quantile_net."}.get(family, "")
    return f"{owner}features_extractor"


def _lstm(layers: StateDict) -> list[nn.LSTMCell]:
    """As cells, which unlike cuDNN's LSTM give gradients outside training."""
    cells: list[nn.LSTMCell] = []
    bias = "lstm_actor.bias_ih_l0" in layers.tensors
    while (weight := layers.tensors.get(f"lstm_actor.weight_ih_l{len(cells)}")) is not None:
        cell = nn.LSTMCell(weight.shape[1], len(weight) // 4, bias)
        cells.append(layers.fill(cell, "lstm_actor", f"_l{len(cells)}"))
    return cells


def _sequence(archive: Archive, layers: StateDict, name: str) -> list[nn.Module]:
    """A `Sequential`'s layers, with the activation after each linear one."""
    default = "torch.nn.modules.activation." + ("Tanh" if archive.family == "on-policy" else "ReLU")
    if (activation := archive.class_option("activation_fn", default)) not in ACTIVATIONS:
        raise layers.refusal(f"the activation {activation}")
    made: list[nn.Module] = []
    while True:
        if layers.has(layer := f"{name}.{len(made)}"):
            made += [layers.linear(layer), ACTIVATIONS[activation]()]
        elif f"{layer}.ra_mean" in layers.tensors:
            made.append(Renorm(layers, layer, float(archive.option("batch_norm_eps", 0.001))))
        else:
            return made


def _actor(archive: Archive, layers: StateDict) -> tuple[list[nn.Module], list[nn.Module]]:
    """The hidden layers of a Gaussian policy; and the rest, without a final tanh."""
    if archive.family == "on-policy":  # releases before 1.8 could share layers
        shared, own = (_sequence(archive, layers, f"mlp_extractor.{name}_net") for name in ("shared", "policy"))
        return [*shared, *own], [layers.linear("action_net")]
    if archive.family != "sac":
        names = {"td3": "actor.mu", "dqn": "q_net.q_net", "qrdqn": "quantile_net.quantile_net", "ars": "action_net"}
        name = names[archive.family]  # before release 1.7, a linear ARS policy was a lone layer
        return [], _sequence(archive, layers, name)[:-1] or [layers.linear(name)]
    body = _sequence(archive, layers, "actor.latent_pi")
    if layers.has("actor.mu"):
        return body, [layers.linear("actor.mu")]
    limit = float(archive.option("clip_mean", 2.0))  # state-dependent exploration clips the mean
    return body, [layers.linear("actor.mu.0"), nn.Hardtanh(-limit, limit)]
