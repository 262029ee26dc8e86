"""DMBP's noise predictor: encoders, a temporal U-net and an MLP head (the paper's appendix B.1).

The U-net sees only a few positions, where a convolution routine is mostly overhead. So each convolution runs
as one matrix product. `bind` builds those matrices, joins those that follow one another, and tabulates what depends
on the diffusion step alone. What it returns serves any number of passes, until the weights change. Between layers,
a batch of shape (channels, positions) is kept flat.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Standardizer, mlp
from robustbench_rl_plugins.defenses.dmbp import DmbpConfig

GROUPS = 8
WIDE = 16  # outputs
ACTIVATIONS: dict[str, tuple[Callable[[], nn.Module], Callable[[Tensor], Tensor]]] = {
    "silu": (nn.SiLU, F.silu),
    "mish": (nn.Mish, F.mish),
}

Layer = Callable[[Tensor], Tensor]
Level = Tensor | int
"""A diffusion step, from 1: one for the batch, or one for each row."""
Predictor = Callable[[Tensor, Level], Tensor]
"""From the noisy state to its noise."""
Conditioner = Callable[[Tensor, Tensor], Predictor]
"""From the history and the last action. It does the work that all of a chain's passes share."""
Features = Callable[[Tensor, Level], list[Tensor]]
Encoder = Callable[[Tensor, Tensor], tuple[Tensor, Features]]
"""From the same to the head's inputs: those that are then fixed, and a function of the noisy state for the others."""


def remember(history: Tensor, estimate: Tensor) -> Tensor:
    return torch.cat([history[:, 1:], estimate[:, None]], 1)


def _table(rows: Tensor) -> Callable[[Level], Tensor]:
    each = rows.unbind()
    return lambda step: each[step] if isinstance(step, int) else rows.index_select(0, step)


class Affine(NamedTuple):
    matrix: Tensor
    bias: Tensor

    @classmethod
    def layers(cls, network: nn.Sequential) -> list["Affine"]:
        """The linear layers of an `mlp`, each in the layout whose product is quicker."""
        linear = [layer for layer in network if isinstance(layer, nn.Linear)]
        return [cls(x.weight.T.contiguous() if x.out_features >= WIDE else x.weight.T, x.bias) for x in linear]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.matrix)

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.matrix @ other.matrix, self.bias @ other.matrix + other.bias)

    def given(self, x: Tensor) -> "Affine":
        """The map of the other inputs, once the first ones are `x`. Its bias has a row for each of those of `x`."""
        known, rest = self.matrix.tensor_split([x.shape[1]])
        return Affine(rest, torch.addmm(self.bias, x, known))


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

    def bind(self) -> Affine:
        matrix = torch.einsum("oik,kts->isot", self.weight, self.taps).flatten(2).flatten(0, 1)
        return Affine(matrix, self.spread(self.bias))

    def spread(self, per_channel: Tensor) -> Tensor:
        """One value for each output channel, repeated over the positions."""
        return per_channel.repeat_interleave(self.taps.shape[1], -1)


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel, length)
        self.norm = nn.GroupNorm(GROUPS if outputs >= GROUPS**2 else 1, outputs)  # a narrow layer is one group
        self.activation = ACTIVATIONS[config.activation][1]

    def finish(self) -> Layer:
        """All that follows the convolution."""
        norm, activation = self.norm, self.activation
        if norm.num_groups > 1:
            return lambda x: activation(norm(x.unflatten(1, (norm.num_channels, -1))).flatten(1))
        weight, bias = self.conv.spread(norm.weight), self.conv.spread(norm.bias)
        shape = weight.shape
        return lambda x: activation(torch.layer_norm(x, shape, weight, bias))  # the same, and far quicker


class Block(NamedTuple):
    """A residual block, bound."""

    first: Affine
    shortcut: Affine | None
    rest: Callable[[Tensor, Level], Tensor]

    def __call__(self, x: Tensor, step: Level) -> Tensor:
        return self.rest(self.first(x), step) + (self.shortcut(x) if self.shortcut else x)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        self.first = ConvBlock(inputs, outputs, kernel, length, config)
        self.second = ConvBlock(outputs, outputs, kernel, length, config)
        self.step = nn.Linear(config.width, outputs)
        self.shortcut = Conv(inputs, outputs, 1, length) if inputs != outputs else None

    def bind(self, embeddings: Tensor) -> Block:
        """The step's embedding is added before the second convolution, so it becomes part of that one's bias."""
        first, conv, second = self.first.finish(), self.second.conv.bind(), self.second.finish()
        bias = _table(conv(self.first.conv.spread(self.step(self.first.activation(embeddings)))))
        return Block(
            self.first.conv.bind(),
            self.shortcut.bind() if self.shortcut else None,
            lambda x, step: second(torch.addmm(bias(step), first(x), conv.matrix)),
        )


class Stage(nn.Module):
    """Residual blocks, one after another."""

    def __init__(self, inputs: int, outputs: int, kernel: int, length: int, config: DmbpConfig) -> None:
        super().__init__()
        widths = [inputs] + [outputs] * (config.blocks - 1)
        self.blocks: Any = nn.ModuleList(ResidualBlock(each, outputs, kernel, length, config) for each in widths)

    def bind(self, embeddings: Tensor) -> list[Block]:
        return [block.bind(embeddings) for block in self.blocks]


def _through(blocks: Sequence[Block], x: Tensor, step: Level) -> Tensor:
    for block in blocks:
        x = block(x, step)
    return x


class UNet(nn.Module):
    """From ζ channels to ζ/4, through twice and four times its base width, halving the length once.

    At each position, half of the channels hold the code of a past estimate, and half that of the noisy state.
    """

    def __init__(self, config: DmbpConfig) -> None:
        super().__init__()
        narrow, wide, length, half = 2 * config.unet, 4 * config.unet, config.history, -(-config.history // 2)
        self.top = Stage(config.width, narrow, 3, length, config)
        self.halve = Conv(narrow, narrow, 3, length, stride=2)
        self.down = Stage(narrow, wide, 3, half, config)
        self.middle = Stage(wide, wide, 5, half, config)
        self.up = Stage(2 * wide, narrow, 5, half, config)
        self.stretch = Conv(narrow, narrow, 4, half, to=length)
        self.last = ConvBlock(narrow, narrow, 5, length, config)
        self.project = Conv(narrow, config.width // 4, 1, length)
        self.length = length

    def bind(self, embeddings: Tensor) -> Callable[[Tensor], Predictor]:
        """From the past codes to a function of the noisy state's code. It leaves `project` to the caller."""
        (entry, *top), down, middle, up = (x.bind(embeddings) for x in (self.top, self.down, self.middle, self.up))
        halve, last, finish = self.halve.bind(), self.stretch.bind().then(self.last.conv.bind()), self.last.finish()
        bias = entry.first.bias
        shortcut = entry.shortcut or Affine(torch.ones_like(bias).diag(), torch.zeros_like(bias))
        first, shortcut = self._on_codes(entry.first), self._on_codes(shortcut)

        def given(past: Tensor) -> Predictor:
            blocks = [Block(first.given(past), shortcut.given(past), entry.rest), *top]

            def forward(now: Tensor, step: Level) -> Tensor:
                skip = _through(down, halve(_through(blocks, now, step)), step)
                return finish(last(_through(up, torch.cat([_through(middle, skip, step), skip], 1), step)))

            return forward

        return given

    def _on_codes(self, layer: Affine) -> Affine:
        """A layer that reads the channels and positions, made to read the past codes and then the noisy state's."""
        past, now = layer.matrix.unflatten(0, (2, -1, self.length))
        return Affine(torch.cat([past.transpose(0, 1).flatten(0, 1), now.sum(1)]), layer.bias)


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

    def forward(self, inputs: Tensor, step: Level) -> Tensor:
        if isinstance(step, int):
            return torch.addmm(self.bias[step], inputs, self.weight[step])
        return (inputs[:, None] @ self.weight[step])[:, 0] + self.bias[step]


class NoisePredictor(nn.Module):
    sinusoids: Tensor

    def __init__(self, states: int, actions: int, config: DmbpConfig, levels: int) -> None:
        super().__init__()
        width, self.history = config.width, config.history
        module, self.activation = ACTIVATIONS[config.activation]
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

    def bind(self) -> Conditioner:
        """The head reads the step's embedding, the features, and the least-squares guess, which it corrects."""
        embeddings, linear = self.step_encoder(self.sinusoids), self.linear
        entry, *hidden, last = Affine.layers(self.head)
        on_step, rest = entry.matrix.tensor_split([embeddings.shape[1]])
        on_features, on_guess = rest.tensor_split([len(rest) - bool(linear) * len(last.bias)])
        by_step, activation = _table(embeddings @ on_step), self.activation
        entry = Affine(on_features, entry.bias)
        encode, entry = self._bind_unet(self.unet, embeddings, entry) if self.unet else self._bind_plain(entry)
        entry = entry._replace(matrix=torch.cat([entry.matrix, on_guess]))

        def given(history: Tensor, action: Tensor) -> Predictor:
            fixed, features = encode(history, action)
            first, past = entry.given(fixed), history.flatten(1)

            def predict(noisy: Tensor, step: Level) -> Tensor:
                guess = [linear.forward(torch.cat([past, noisy, action], 1), step)] if linear else []
                x = activation(first(torch.cat([*features(noisy, step), *guess], 1)).add_(by_step(step)))
                for layer in hidden:
                    x = activation(layer(x))
                return last(x) + guess[0] if guess else last(x)

            return predict

        return given

    def _bind_plain(self, head: Affine) -> tuple[Encoder, Affine]:
        """The head's inputs, and its first layer with those that do not depend on the noisy state first."""
        size = len(self.standardize.mean)
        on_past, on_now, on_action = head.matrix.tensor_split([self.history * size, (self.history + 1) * size])

        def encode(history: Tensor, action: Tensor) -> tuple[Tensor, Features]:
            fixed = torch.cat([self.standardize(history).flatten(1), action], 1)
            return fixed, lambda noisy, step: [self.standardize(noisy)]

        return encode, Affine(torch.cat([on_past, on_action, on_now]), head.bias)

    def _bind_unet(self, module: UNet, embeddings: Tensor, head: Affine) -> tuple[Encoder, Affine]:
        """The same. The standardiser joins the encoder's first layer, and the U-net's last joins the head's first."""
        unet, project, activation = module.bind(embeddings), module.project.bind(), self.activation
        widen, narrow = Affine.layers(self.state_encoder)
        widen_action, narrow_action = Affine.layers(self.action_encoder)
        mean, std = self.standardize.mean, self.standardize.std
        widen = Affine(std.reciprocal().diag(), -mean / std).then(widen)
        size, count = len(narrow.bias), len(project.bias)
        on_unet, on_now, on_fixed = head.matrix.tensor_split([count, count + size])
        project = project.then(Affine(on_unet, head.bias))

        def encode(history: Tensor, action: Tensor) -> tuple[Tensor, Features]:
            past = narrow(activation(widen(history.flatten(0, 1)))).view(-1, self.history * size)
            following = unet(past)

            def features(noisy: Tensor, step: Level) -> list[Tensor]:
                now = narrow(activation(widen(noisy)))
                return [following(now, step), now]

            return torch.cat([narrow_action(activation(widen_action(action))), past[:, -size:]], 1), features

        return encode, Affine(torch.cat([on_fixed, project.matrix, on_now]), project.bias)
