"""Judging how noisy each sensor is, from how its readings move.

A *jump* is a reading's change in one step, less the change that the model predicted. White noise of variance r adds 2r
to a jump's variance, and gives consecutive jumps a covariance of −r. A bias does neither, and nor does an estimate that
has gone astray.
"""

from typing import NamedTuple

import torch
from torch import Tensor

DECAY = 0.99
SETTLED = 20.0  # pairs of jumps, after which a sensor's own evidence counts
STANDARD_ERRORS = 3.0
RECENT = 0.03  # the rate at which the jumps' size is followed
NOISY_JUMPS, MAX_MODEL_ERROR = 6.0, 100.0  # in variances: of the noise, and of the model
TINY = 1e-30


class Gauge(NamedTuple):
    """Running sums. The first two pool the sensors, and the others have a column for each."""

    excess: Tensor
    weight: Tensor
    jump: Tensor
    """The last one, or zero where there was none."""
    pairs: Tensor
    products: Tensor
    squares: Tensor
    unexplained: Tensor
    """A moving average of the jumps' squares, less what the model allows for."""

    @classmethod
    def start(cls, error: Tensor, variance: Tensor, seen: Tensor) -> "Gauge":
        """From the first reading's distance to the usual start, if that is too far for starts of this variance."""
        none, zeros = torch.zeros_like(error[:, :1]), torch.zeros_like(error)
        far = (error.square() / variance).sum(1, True) > STANDARD_ERRORS**2 * seen.sum(1, True)
        return cls(none, none, zeros, zeros, zeros, zeros, zeros)._pooling(
            error.square() - variance, variance, seen * far
        )

    def after(self, jump: Tensor, variance: Tensor, valid: Tensor) -> "Gauge":
        """`variance` is what the jump would have with no noise."""
        jump = jump * valid
        product = -jump * self.jump
        return self._pooling((jump.square() - variance) / 2, variance.abs() / 2, valid)._replace(
            jump=jump,
            pairs=DECAY * self.pairs + (product != 0),
            products=DECAY * self.products + product,
            squares=DECAY**2 * self.squares + product.square(),
            unexplained=self.unexplained.lerp(jump.square() - variance, RECENT * valid),
        )

    @property
    def pooled(self) -> Tensor:
        return (self.excess / self.weight.clamp_min(TINY)).clamp_min(0)

    @property
    def noise(self) -> Tensor:
        """Each sensor's variance: the pooled one, as far as its own evidence allows."""
        pooled, pairs = self.pooled, self.pairs.clamp_min(1)
        own, doubt = self.products / pairs, STANDARD_ERRORS * (self.squares + TINY).sqrt() / pairs
        return torch.where(pairs > SETTLED, pooled.clamp(own - doubt, own + doubt).clamp_min(0), pooled)

    def model_errors(self, noise: Tensor, variance: Tensor) -> Tensor:
        """How far the jumps have exceeded the noise, in the model's variances. Away from its data, that is far."""
        noise = noise.maximum(self.products / self.pairs.clamp_min(1))
        return ((self.unexplained - NOISY_JUMPS * noise).relu() / variance).clamp_max(MAX_MODEL_ERROR).mean(1, True)

    def _pooling(self, excess: Tensor, variance: Tensor, valid: Tensor) -> "Gauge":
        """The sensors that the model predicts best have the most weight."""
        level = self.pooled + (variance + (1 - valid) / TINY).amin(1, True) + 1e-12
        weights = valid / (1 + variance / level).square()
        return self._replace(
            excess=DECAY * self.excess + (weights * excess).sum(1, True),
            weight=DECAY * self.weight + weights.sum(1, True),
        )
