"""Rebuilding d3rlpy's encoders, and the networks that end them with a linear layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl_plugins.agents.checkpoints import StateDict
from robustbench_rl_plugins.agents.d3rlpy.saved import D3File

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "swish": nn.SiLU, "none": nn.Identity}
NATURE_FILTERS = [[32, 8, 4], [64, 4, 2], [64, 3, 1]]


class Encoder(nn.Module):
    """Convolutions if the observation is an image, and then linear layers, which an action may join."""

    def __init__(self, file: D3File, name: str, factory: str) -> None:
        super().__init__()
        layers, (kind, settings) = file.layers, file.part(factory)
        if kind not in ("default", "vector", "pixel"):
            raise layers.refusal(f"the encoder '{kind}'")
        for key in ("activation", "last_activation"):
            if settings.get(key) not in (None, *ACTIVATIONS):
                raise layers.refusal(f"the activation '{settings[key]}'")
        self.convolutions, self.layers = nn.Sequential(), nn.Sequential()
        usual = ACTIVATIONS[settings["activation"]]
        last = (
            None
            if settings.get("exclude_last_activation")
            else ACTIVATIONS.get(settings.get("last_activation", ""), usual)
        )
        if len(file.observation_shape) == 3:
            for _, _, stride in settings.get("filters", NATURE_FILTERS):
                convolution = layers.convolution(f"{name}._cnn_layers.{len(self.convolutions)}", stride)
                _extend(self.convolutions, convolution, usual, layers, f"{name}._cnn_layers", settings)
            name, depth = f"{name}._last_layers", 1
        else:
            name, depth = f"{name}._layers", len(settings.get("hidden_units", (256, 256)))
        for left in range(depth, 0, -1):
            layer = layers.linear(f"{name}.{len(self.layers)}")
            _extend(self.layers, layer, usual if left > 1 else last, layers, name, settings)

    def forward(self, observation: Tensor, *action: Tensor) -> Tensor:
        return self.layers(torch.cat([self.convolutions(observation).flatten(1), *action], 1))


def _extend(
    stack: nn.Sequential,
    layer: Any,
    activation: type[nn.Module] | None,
    layers: StateDict,
    name: str,
    settings: dict[str, Any],
) -> None:
    """A layer and all that d3rlpy puts after it, each at the index that it has there."""
    stack.extend([layer, activation()] if activation else [layer])
    batch_norm = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
    for key, norm in (("use_batch_norm", batch_norm), ("use_layer_norm", nn.LayerNorm)):
        if settings.get(key):
            stack.append(layers.fill(norm(len(layer.weight)).eval(), f"{name}.{len(stack)}"))
    if settings.get("dropout_rate") is not None:
        stack.append(nn.Identity())


class Head(nn.Module):
    """An encoder and a linear layer: a policy's mean or logits, a decoder, or a residual."""

    def __init__(self, file: D3File, name: str, factory: str) -> None:
        super().__init__()
        self.encoder = Encoder(file, f"{name}._encoder", factory)
        self.last = file.layers.linear(f"{name}._mu" if file.layers.has(f"{name}._mu") else f"{name}._fc")

    def forward(self, observation: Tensor, *action: Tensor) -> Tensor:
        return self.last(self.encoder(observation, *action))


class QHead(Head):
    """One critic. It gives the mean of its quantiles, if it has any: for each discrete action, or for the one given."""

    cosines: Tensor

    def __init__(self, file: D3File, name: str, factory: str, outputs: int) -> None:
        super().__init__(file, name, factory)
        kind, settings = file.part("q_func_factory")
        if kind not in ("none", "mean", "qr", "iqn"):  # IQL has no choice of it
            raise file.layers.refusal(f"the Q function '{kind}'")
        self.outputs, self.embed = outputs, file.layers.linear(f"{name}._embed") if kind == "iqn" else None
        if self.embed:
            fractions = torch.linspace(0, 1, settings["n_greedy_quantiles"])[:, None]
            self.register_buffer("cosines", (math.pi * (torch.arange(self.embed.in_features) + 1) * fractions).cos())

    def forward(self, observation: Tensor, *action: Tensor) -> Tensor:
        hidden = self.encoder(observation, *action)
        if self.embed:  # the last layer is linear, so the mean can come before it
            hidden = hidden * self.embed(self.cosines).relu().mean(0)
        return self.last(hidden).unflatten(1, (self.outputs, -1)).mean(2)
