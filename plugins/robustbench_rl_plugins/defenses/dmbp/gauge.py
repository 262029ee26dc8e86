"""`k=auto`: how noisy the observations are, judged by how far they fall from the least-squares prediction."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robustbench_rl_plugins.defenses.dmbp.network import LeastSquares

RATE = 0.05  # of the running means, which at first are plain means
DOUBT = 2  # a start that is this many variances out is not yet taken for noise


class Reading(NamedTuple):
    observations: Tensor
    """The last few, as they were delivered. Estimates would hide the noise, and would add their own bias."""
    variance: Tensor
    """Of the noise in one dimension, for each episode. Motion that the dataset lacks adds to it."""
    roughness: Tensor
    """For each dimension, the variance of the noise that would explain its highest difference. It needs no dataset."""


def first_reading(observation: Tensor, length: int, mean: Tensor, variance: Tensor) -> Reading:
    """From how far the observation is from the dataset's starts. It stands in until a window is full."""
    weights = (variance + 1e-4).square().reciprocal()  # the dimensions that vary least say the most
    excess = (((observation - mean).square() - DOUBT * variance) @ weights / weights.sum()).clamp_min(0)
    return Reading(observation[:, None].expand(-1, length, -1), excess, excess[:, None].expand_as(observation))


def next_reading(
    last: Reading, observation: Tensor, action: Tensor, step: int | Tensor, linear: LeastSquares
) -> Reading:
    """Noise of variance v in each input adds v times the squared weights to the square of a weighted sum."""
    window, length = torch.cat([last.observations, observation[:, None]], 1), last.observations.shape[1]
    if isinstance(step, int) and step < length:  # the window is still padded, and no trajectory looks like that
        return last._replace(observations=window[:, 1:])
    predicted = linear(torch.cat([window.flatten(1), action], 1), 1)
    variance = predicted.square().sum(1) / linear.weight[1, : window[0].numel()].square().sum()
    roughness = window.diff(length, 1)[:, 0].square() / math.comb(2 * length, length)
    windows = step - length + 1
    return Reading(
        window[:, 1:],
        last.variance[:, None].lerp(variance[:, None], _rate(windows, 0))[:, 0],
        # The first reading counts too, because in one window some dimension is always smooth by chance.
        last.roughness.lerp(roughness, _rate(windows, 1)),
    )


def _rate(windows: int | Tensor, earlier: int) -> Any:
    """The newest window's weight in a mean that began with `earlier` readings. An export has a count for each row."""
    if isinstance(windows, int):
        return max(RATE, 1 / (windows + earlier))
    return (1 / (windows.clamp_min(1) + earlier)).clamp_min(RATE) * (windows > 0)
