"""Interval bound propagation (Gowal et al. 2018, arXiv:1810.12715)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.errors import Unsupported
from robustbench_rl.kit.networks import Standardizer

INCREASING = (nn.Tanh, nn.Sigmoid, nn.Flatten, Standardizer)


def interval_bounds(
    layers: Iterable[nn.Module], low: Tensor, high: Tensor, relative_to: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Lower and upper bounds on what the layers give for any input between `low` and `high`.

    With `relative_to`, an index for each row, they bound each output minus that one. This is tighter than subtracting
    the bounds, and needs a last layer that is linear.
    """
    *before, last = layers
    for layer in before:
        low, high = _through(layer, low, high)
    if relative_to is None:
        return _through(last, low, high)
    if type(last) is not nn.Linear:
        raise Unsupported(f"relative bounds need a linear last layer, not {type(last).__name__}")
    center = last((high + low) / 2)
    center = center - center.gather(1, relative_to[:, None])
    spreads = (last.weight - last.weight.index_select(0, relative_to)[:, None]).abs()
    radius = (spreads * ((high - low) / 2)[:, None]).sum(2)
    return center - radius, center + radius


def _through(layer: nn.Module, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """A subclass of a known layer may compute anything, so only the classes themselves are accepted."""
    if type(layer) is nn.ReLU:
        return torch.relu(low), torch.relu(high)  # never in place
    if type(layer) in INCREASING:
        return layer(low), layer(high)
    center, radius = (high + low) / 2, (high - low) / 2
    if type(layer) is nn.Linear:
        radius = F.linear(radius, layer.weight.abs())
    elif type(layer) is nn.Conv2d:
        radius = layer._conv_forward(radius, layer.weight.abs(), None)
    else:
        raise Unsupported(f"interval bounds cannot pass through {type(layer).__name__}")
    center = layer(center)
    return center - radius, center + radius
