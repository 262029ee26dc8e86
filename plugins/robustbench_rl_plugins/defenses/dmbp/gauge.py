"""`k=auto`: how noisy the observations are, judged by how far they fall from the least-squares prediction."""

from typing import NamedTuple

import torch
from torch import Tensor

from robustbench_rl_plugins.defenses.dmbp.network import LeastSquares

RATE = 0.05  # of the running mean, which at first is a plain mean
DOUBT = 2  # a start that is this many variances out is not yet taken for noise


class Reading(NamedTuple):
    observations: Tensor
    """The last few, as they were delivered. Estimates would hide the noise, and would add their own bias."""
    variance: Tensor
    """Of the noise in one dimension, for each episode."""


def first_reading(observation: Tensor, length: int, mean: Tensor, variance: Tensor) -> Reading:
    """From how far the observation is from the dataset's starts. It stands in until a window is full."""
    weights = (variance + 1e-4).square().reciprocal()  # the dimensions that vary least say the most
    excess = ((observation - mean).square() - DOUBT * variance) @ weights / weights.sum()
    return Reading(observation[:, None].expand(-1, length, -1), excess.clamp_min(0))


def next_reading(last: Reading, observation: Tensor, action: Tensor, step: int, linear: LeastSquares) -> Reading:
    """Noise of variance v in each input adds v times the squared weights to the square of the predicted noise."""
    window = torch.cat([last.observations, observation[:, None]], 1)
    if step < last.observations.shape[1]:  # the window is still padded, and no trajectory looks like that
        return Reading(window[:, 1:], last.variance)
    predicted = linear(torch.cat([window.flatten(1), action], 1), 1)
    variance = predicted.square().sum(1) / linear.weight[1, : window[0].numel()].square().sum()
    return Reading(window[:, 1:], last.variance.lerp(variance, max(RATE, 1 / (step - window.shape[1] + 2))))
