"""Building blocks that most methods share."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from robustbench_rl.kit.adam import Adam
from robustbench_rl.plugin import Task, Unsupported


def mlp(
    sizes: Sequence[int],
    activation: Callable[[], nn.Module] = nn.ReLU,
    linear: Callable[[int, int], nn.Module] = nn.Linear,
) -> nn.Sequential:
    """Linear layers through `sizes`, with an activation after all but the last."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class TanhNetwork(nn.Sequential):
    """An `mlp` of tanh units. It works out tanh(x) as 2σ(2x) − 1, which takes a CPU less than half of the time."""

    @classmethod
    def through(cls, sizes: Sequence[int]) -> Self:
        return cls(*mlp(sizes, nn.Tanh))

    def forward(self, x: Tensor) -> Tensor:
        if not len(self) % 2:  # it has been cut short or extended, and ends in an activation
            return super().forward(x)  # type: ignore[no-untyped-call]
        if x.ndim == 2:
            return self.activations(x)[-1]
        output = self.activations(x.reshape(-1, x.shape[-1]))[-1]
        return output.view(*x.shape[:-1], output.shape[1])

    def activations(self, rows: Tensor) -> list[Tensor]:
        """The inputs of each linear layer, and then the output."""
        *hidden, last = self._linear()
        found, less = [rows], rows.new_full((), -1)
        for layer in hidden:
            half = torch.addmm(layer.bias, found[-1], layer.weight.t(), beta=2, alpha=2).sigmoid_()
            found.append(torch.add(less, half, alpha=2, out=half if torch.is_inference_mode_enabled() else None))
        return [*found, nn.functional.linear(found[-1], last.weight, last.bias)]

    def gradients(self, activations: list[Tensor], slope: Tensor) -> list[Tensor]:
        """A loss's gradient in each parameter, from its `slope` in the output. It is quicker than autograd."""
        found: list[Tensor] = []
        for layer, x in zip(self._linear()[::-1], activations[-2::-1], strict=True):
            narrow = x.shape[1] < slope.shape[1]  # a product with few columns is slow
            found += [slope.sum(0), x.t().mm(slope).t() if narrow else slope.t().mm(x)]
            if x is not activations[0]:
                slope = torch.ops.aten.tanh_backward.default(slope.mm(layer.weight), x)
        return found[::-1]

    @torch.inference_mode()
    def regress(self, optimizer: Adam, rows: Tensor, targets: Tensor, max_norm: float | None = None) -> Tensor:
        """Take one step down the mean squared error of a network with one output, and return that error."""
        activations = self.activations(rows)
        errors = activations[-1] - targets[:, None]
        optimizer.step(self.gradients(activations, errors * (2 / len(rows))), max_norm)
        return errors.square_().mean()

    def _linear(self) -> list[Any]:
        return list(self)[::2]


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Move the target's parameters a share `rate` of the way to the source's."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), rate)


class Standardizer(nn.Module):
    """Observation statistics that are saved with the weights. The identity until fitted."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, observations: Tensor, rate: float = 1.0) -> None:
        """Move the statistics a share `rate` of the way to those of a batch."""
        self.mean.lerp_(observations.mean(0), rate)
        self.std.lerp_(observations.std(0, correction=0) + 1e-3, rate)

    def forward(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.std


class ActionRange(nn.Module):
    """Converts between [−1, 1] and a task's continuous actions."""

    low: Tensor
    high: Tensor
    middle: Tensor
    reach: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        for end in ("low", "high"):
            self.register_buffer(end, torch.tensor(getattr(task.action_space, end)).float(), persistent=False)
        if not (self.high - self.low).isfinite().all():
            raise Unsupported(f"the agent needs bounded actions, and those of {task.env_id} are not")
        self.register_buffer("middle", (self.high + self.low) / 2, persistent=False)
        self.register_buffer("reach", (self.high - self.low) / 2, persistent=False)

    def to_task(self, unit: Tensor) -> Tensor:
        return torch.addcmul(self.middle, self.reach, unit)

    def to_unit(self, action: Tensor) -> Tensor:
        return (action - self.middle) / self.reach

    def clip(self, action: Tensor) -> Tensor:
        """Clipped to the bounds. Gradients pass straight through, so that a clipped action does not hide them."""
        return action.detach().clamp(self.low, self.high) + (action - action.detach())
