"""DMBP's noise predictor: encoders, a temporal U-net and an MLP head (the paper's appendix B.1).

The U-net sees only a few positions, where a convolution routine is mostly overhead. So each convolution runs
as one matrix product. `bind` builds those matrices and the tables of step embeddings once, and returns a
function that any number of passes can share, until the weights change. Between layers, a batch of shape
(channels, positions) is kept flat.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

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


def remember(history: Tensor, estimate: Tensor) -> Tensor:
    return torch.cat([history[:, 1:], estimate[:, None]], 1)


def _row(table: Tensor, step: Tensor | int) -> Tensor:
    return table[step] if isinstance(step, int) else table.index_select(0, step)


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
        bias = self.spread(self.bias)
        return lambda x: torch.addmm(bias, x, matrix)

    def spread(self, per_channel: Tensor) -> Tensor:
        """One value for each output channel, repeated over the positions."""
        return per_channel.repeat_interleave(self.taps.shape[1], -1)


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel, length)
        self.norm = nn.GroupNorm(GROUPS if outputs >= GROUPS**2 else 1, outputs)  # a narrow layer is one group
        self.activation = ACTIVATIONS[config.activation][1]

    def bind(self) -> Layer:
        conv, norm, activation = self.conv.bind(), self.norm, self.activation
        if norm.num_groups > 1:
            return lambda x: activation(norm(conv(x).unflatten(1, (norm.num_channels, -1))).flatten(1))
        weight, bias = self.conv.spread(norm.weight), self.conv.spread(norm.bias)
        return lambda x: activation(F.layer_norm(conv(x), weight.shape, weight, bias))  # the same, and far quicker


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        self.first = ConvBlock(inputs, outputs, kernel, length, config)
        self.second = ConvBlock(outputs, outputs, kernel, length, config)
        self.step = nn.Linear(config.width, outputs)
        self.shortcut = Conv(inputs, outputs, 1, length) if inputs != outputs else None

    def bind(self, embeddings: Tensor) -> Block:
        first, second = self.first.bind(), self.second.bind()
        table = self.first.conv.spread(self.step(self.first.activation(embeddings)))
        shortcut = self.shortcut.bind() if self.shortcut else lambda x: x
        return lambda x, step: second(first(x) + _row(table, step)) + shortcut(x)


class Level(nn.Module):
    """Residual blocks, one after another."""

    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        widths = [inputs] + [outputs] * (config.blocks - 1)
        self.blocks: Any = nn.ModuleList(ResidualBlock(each, outputs, kernel, length, config) for each in widths)

    def bind(self, embeddings: Tensor) -> Block:
        blocks = [block.bind(embeddings) for block in self.blocks]
        return lambda x, step: reduce(lambda y, block: block(y, step), blocks, x)


class UNet(nn.Module):
    """From ζ channels to ζ/4, through twice and four times its base width, halving the length once."""

    def __init__(self, config: DmbpConfig) -> None:
        super().__init__()
        narrow, wide, length, half = 2 * config.unet, 4 * config.unet, config.history, -(-config.history // 2)
        self.top = Level(config.width, narrow, 3, length, config)
        self.halve = Conv(narrow, narrow, 3, length, stride=2)
        self.down = Level(narrow, wide, 3, half, config)
        self.middle = Level(wide, wide, 5, half, config)
        self.up = Level(2 * wide, narrow, 5, half, config)
        self.stretch = Conv(narrow, narrow, 4, half, to=length)
        self.last = ConvBlock(narrow, narrow, 5, length, config)
        self.project = Conv(narrow, config.width // 4, 1, length)

    def bind(self, embeddings: Tensor) -> Block:
        top, down, middle, up = (level.bind(embeddings) for level in (self.top, self.down, self.middle, self.up))
        halve, stretch, last, project = (part.bind() for part in (self.halve, self.stretch, self.last, self.project))

        def forward(x: Tensor, step: Tensor | int) -> Tensor:
            skip = down(halve(top(x, step)), step)
            return project(last(stretch(up(torch.cat([middle(skip, step), skip], 1), step))))

        return forward


class LeastSquares(nn.Module):
    """The best linear prediction of the noise at each step of the schedule, where the history is as noisy.

    The noise is a small difference between large inputs, magnified up to a hundred times. A small network takes
    long to learn that exactly, and in closed loop its errors add up to a steady bias.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, states: int, levels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(levels + 1, inputs, states))
        self.register_buffer("bias", torch.zeros(levels + 1, states))

    def fit(self, states: Tensor, action: Tensor, alpha_bars: Sequence[float]) -> None:
        """From true states of shape (batch, history + 1, size), and the action that led to the last."""
        data, size = torch.cat([states.flatten(1), action], 1).cpu().double(), states.shape[2]
        mean, covariance = data.mean(0), data.T.cov()
        now = slice(states[0].numel() - size, states[0].numel())
        for level, kept in enumerate(alpha_bars[1 : len(self.bias)], 1):
            scale, variance = torch.ones_like(mean), torch.full_like(mean, 1 - kept)
            scale[now] = math.sqrt(kept)
            inverse = torch.linalg.inv(covariance * scale * scale[:, None] + variance.diag())
            weight = math.sqrt(1 - kept) * inverse[:, now]
            self.weight[level], self.bias[level] = weight, -(mean * scale) @ weight

    def forward(self, inputs: Tensor, step: Tensor | int) -> Tensor:
        return (inputs[:, None] @ _row(self.weight, step))[:, 0] + _row(self.bias, step)


class NoisePredictor(nn.Module):
    sinusoids: Tensor

    def __init__(self, states: int, actions: int, config: DmbpConfig, levels: int) -> None:
        super().__init__()
        width, module = config.width, ACTIVATIONS[config.activation][0]
        self.standardize = Standardizer(states)
        self.step_encoder = mlp([width, 2 * width, width], module)
        self.unet: UNet | None = None
        inputs = (config.history + 1) * states + actions
        if config.network == "unet":
            self.state_encoder = mlp([states, 2 * width, width // 2], module)
            self.action_encoder = mlp([actions, 2 * width, width // 2], module)
            self.unet = UNet(config)
            joined = config.history * (width // 4) + 3 * (width // 2) + width
        else:
            joined = inputs + width
        self.linear = LeastSquares(inputs, states, levels) if config.linear else None
        self.head = mlp([joined + config.linear * states, *[config.hidden] * 3, states], module)
        frequencies = torch.exp(-math.log(10_000) * torch.linspace(0, 1, width // 2))
        angles = torch.arange(levels + 1)[:, None] * frequencies
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)

    def bind(self) -> Predictor:
        embeddings = self.step_encoder(self.sinusoids)
        unet = self.unet.bind(embeddings) if self.unet else None

        def predict(noisy: Tensor, history: Tensor, action: Tensor, step: Tensor | int) -> Tensor:
            raw = torch.cat([history, noisy[:, None]], 1)
            states, parts = self.standardize(raw), [_row(embeddings, step).expand(len(noisy), -1)]
            if unet is None:
                parts += [states.flatten(1), action]
            else:
                codes = self.state_encoder(states).mT
                past, now = codes[..., :-1], codes[..., -1:]
                features = unet(torch.cat([past, now.expand_as(past)], 1).flatten(1), step)
                parts += [features, now[..., 0], self.action_encoder(action), past[..., -1]]
            if self.linear is None:
                return self.head(torch.cat(parts, 1))
            guess = self.linear(torch.cat([raw.flatten(1), action], 1), step)
            return guess + self.head(torch.cat([*parts, guess], 1))

        return predict
