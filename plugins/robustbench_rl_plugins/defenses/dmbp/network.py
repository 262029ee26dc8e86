"""DMBP's noise predictor: encoders, a temporal U-net and an MLP head (the paper's appendix B.1).

The U-net sees only a few positions, where a convolution routine is mostly overhead. So each convolution runs
as one matrix product. `bind` builds those matrices and the tables of step embeddings once, and returns a
function that any number of passes can share, until the weights change.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Standardizer, mlp
from robustbench_rl_plugins.defenses.dmbp import DmbpConfig

GROUPS = 8
ACTIVATIONS: dict[str, tuple[Callable[[], nn.Module], Callable[[Tensor], Tensor]]] = {
    "silu": (nn.SiLU, F.silu),
    "mish": (nn.Mish, F.mish),
}

Layer = Callable[[Tensor], Tensor]
Block = Callable[[Tensor, Tensor | int], Tensor]
Predictor = Callable[[Tensor, Tensor, Tensor, Tensor | int], Tensor]
"""From the noisy state, the history, the last action and the diffusion step (from 1) to the noise."""


class Conv(nn.Module):
    """A zero-padded convolution over `length` positions, or with `to` a transposed one of stride 2."""

    taps: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, stride: int = 1, to: int = 0) -> None:
        super().__init__()
        bound = (inputs * kernel) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs, kernel).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        tap = torch.arange(kernel)[:, None, None] - (kernel - 1) // 2
        source, target = torch.arange(length), torch.arange(to or -(-length // stride))[:, None]
        joined = target == 2 * source + tap if to else source == stride * target + tap
        self.register_buffer("taps", joined.float(), persistent=False)

    def bind(self) -> Layer:
        matrix = torch.einsum("oik,kts->isot", self.weight, self.taps).flatten(2).flatten(0, 1)
        shape = (-1, len(self.bias), self.taps.shape[1])
        bias = self.bias.repeat_interleave(shape[2])
        return lambda x: torch.addmm(bias, x.flatten(1), matrix).view(shape)


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, activation: Layer) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel, length)
        self.norm = nn.GroupNorm(GROUPS, outputs)
        self.activation = activation

    def bind(self) -> Layer:
        conv, weight, bias, activation = self.conv.bind(), self.norm.weight, self.norm.bias, self.activation
        return lambda x: activation(torch.group_norm(conv(x), GROUPS, weight, bias))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, embedding: int, activation: Layer) -> None:
        super().__init__()
        self.first = ConvBlock(inputs, outputs, kernel, length, activation)
        self.second = ConvBlock(outputs, outputs, kernel, length, activation)
        self.step = nn.Linear(embedding, outputs)
        self.shortcut = Conv(inputs, outputs, 1, length) if inputs != outputs else None

    def bind(self, embeddings: Tensor) -> Block:
        first, second = self.first.bind(), self.second.bind()
        table = self.step(self.first.activation(embeddings))[..., None]
        shortcut = self.shortcut.bind() if self.shortcut else lambda x: x
        return lambda x, step: second(first(x) + table[step]) + shortcut(x)


class UNet(nn.Module):
    """From ζ channels to ζ/4, through widths 2ζ and 4ζ, halving the length once."""

    def __init__(self, width: int, length: int, embedding: int, activation: Layer) -> None:
        super().__init__()
        half = -(-length // 2)

        def pair(inputs: int, outputs: int, kernel: int, positions: int) -> list[ResidualBlock]:
            return [ResidualBlock(i, outputs, kernel, positions, embedding, activation) for i in (inputs, outputs)]

        self.blocks = nn.ModuleList(
            pair(width, 2 * width, 3, length)
            + pair(2 * width, 4 * width, 3, half)
            + pair(4 * width, 4 * width, 5, half)
            + pair(8 * width, 2 * width, 5, half)
        )
        self.halve = Conv(2 * width, 2 * width, 3, length, stride=2)
        self.double_ = Conv(2 * width, 2 * width, 4, half, to=length)
        self.last = ConvBlock(2 * width, 2 * width, 5, length, activation)
        self.project = Conv(2 * width, width // 4, 1, length)

    def bind(self, embeddings: Tensor) -> Block:
        blocks = [block.bind(embeddings) for block in self.blocks]  # type: ignore[operator]
        halve, double, last, project = (part.bind() for part in (self.halve, self.double_, self.last, self.project))

        def pair(first: int, x: Tensor, step: Tensor | int) -> Tensor:
            return blocks[first + 1](blocks[first](x, step), step)

        def forward(x: Tensor, step: Tensor | int) -> Tensor:
            skip = pair(2, halve(pair(0, x, step)), step)
            return project(last(double(pair(6, torch.cat([pair(4, skip, step), skip], 1), step))))

        return forward


class NoisePredictor(nn.Module):
    sinusoids: Tensor

    def __init__(self, states: int, actions: int, config: DmbpConfig) -> None:
        super().__init__()
        width, (module, function) = config.width, ACTIVATIONS[config.activation]
        self.standardize = Standardizer(states)
        self.state_encoder = mlp([states, 2 * width, width // 2], module)
        self.action_encoder = mlp([actions, 2 * width, width // 2], module)
        self.step_encoder = mlp([width, 2 * width, width], module)
        self.unet = UNet(width, config.history, width, function)
        joined = config.history * (width // 4) + 3 * (width // 2) + width
        self.head = mlp([joined, *[config.hidden] * 3, states], module)
        frequencies = torch.exp(-math.log(10_000) * torch.linspace(0, 1, width // 2))
        angles = torch.arange(config.diffusion_steps + 1)[:, None] * frequencies
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)

    def bind(self) -> Predictor:
        embeddings = self.step_encoder(self.sinusoids)
        unet = self.unet.bind(embeddings)

        def predict(noisy: Tensor, history: Tensor, action: Tensor, step: Tensor | int) -> Tensor:
            codes = self.state_encoder(self.standardize(torch.cat([history, noisy[:, None]], 1))).mT
            past, now = codes[..., :-1], codes[..., -1:]
            features = unet(torch.cat([past, now.expand_as(past)], 1), step).flatten(1)
            embedding = embeddings[step].expand(len(noisy), -1)
            return self.head(
                torch.cat([features, now[..., 0], self.action_encoder(action), past[..., -1], embedding], 1)
            )

        return predict
