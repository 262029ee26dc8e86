"""What a policy may remember. A state is one row for each episode, and is all zeros at an episode's start."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

RATES = (0.2, 0.05)
UNROLL = 16


class Memoryless(nn.Module):
    unroll = 1
    """The steps through which gradients flow."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.size, self.shown = 0, 0
        """The width of a state, and of its first part, which the networks read."""

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        """The state after one more input."""
        return state

    def bounds(self, low: Tensor, high: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """On the shown part of that state, for any input in between."""
        return self(low, state), self(high, state)


class MovingAverages(Memoryless):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.size = self.shown = len(RATES) * inputs

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return torch.cat([mean.lerp(x, rate) for mean, rate in zip(state.chunk(len(RATES), 1), RATES, strict=True)], 1)


class LstmMemory(Memoryless):
    unroll = UNROLL

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.size, self.shown = 2 * hidden, hidden
        self.cell = nn.LSTMCell(inputs, hidden)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return torch.cat(self.cell(x, state.chunk(2, 1)), 1)

    def bounds(self, low: Tensor, high: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        cell, (hidden, kept) = self.cell, state.chunk(2, 1)
        center = F.linear((high + low) / 2, cell.weight_ih, cell.bias_ih) + F.linear(
            hidden, cell.weight_hh, cell.bias_hh
        )
        radius = F.linear((high - low) / 2, cell.weight_ih.abs())
        admit, keep, new, show = torch.stack([center - radius, center + radius]).chunk(4, 2)
        content = _product(keep.sigmoid(), kept[None]) + _product(admit.sigmoid(), new.tanh())
        low, high = _product(show.sigmoid(), content.tanh())
        return low, high


def _product(one: Tensor, other: Tensor) -> Tensor:
    """Of two intervals, whose ends are on the first axis."""
    products = (one[:, None] * other).flatten(0, 1)
    return torch.stack([products.amin(0), products.amax(0)])


MEMORIES = {"none": Memoryless, "averages": MovingAverages, "lstm": LstmMemory}
