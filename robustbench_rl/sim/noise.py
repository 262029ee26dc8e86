"""Holding noise to the Gaussian threat that it declares, which has no bound."""

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.estimates import Estimate

# All in units of the declared standard deviation.
IMPOSSIBLE_DRAW = 8.0  # one Gaussian draw in 10¹⁵ is larger, however the draws are correlated
FAR_MORE = 2.0  # a dimension's root mean square must pass this too, which spares noise that only has heavy tails
DOUBTFUL = 4.0  # a root mean square that is significant even if every value comes from one draw
NOTABLE = 1.1  # a smaller excess is not flagged, however sure it is
LEVEL = 1e-6


class NoiseAccount:
    """The sums of squares of one shard's noise. They stay on the device until `excessive` reads them."""

    def __init__(self, std: float, episodes: int, device: torch.device) -> None:
        self._std, self._frames = std, 0
        self._surplus = torch.zeros(episodes, dtype=torch.float64, device=device)  # over the declared variance
        self._squares = torch.zeros((), dtype=torch.float64, device=device)  # of each dimension
        self._peak = torch.zeros_like(self._squares)

    def add(self, sizes: Tensor, rows: Tensor) -> None:
        squares = sizes.square()
        self._frames += len(rows)
        self._squares = self._squares + squares.sum(0)
        self._peak = self._peak.maximum(sizes.max())
        self._surplus.index_add_(0, rows, squares.mean(1) - self._std**2)

    def excessive(self) -> bool:
        """Whether the noise is significantly larger than declared. This raises if it cannot be what was declared."""
        if not self._frames:
            return False
        std, variances = self._std, self._squares.cpu() / self._frames
        worst, overall = float(variances.max().sqrt()), float(variances.mean().sqrt())
        if float(self._peak) > IMPOSSIBLE_DRAW * std and worst > FAR_MORE * std:
            raise ComponentError(
                f"the attack exceeded its budget: it declares Gaussian noise of std {std:.7g}, "
                f"and its changes to one dimension have a root mean square of {worst:.3g}"
            )
        if overall <= NOTABLE * std:
            return False
        # Episodes are the samples, because a draw may be held for a whole one.
        surplus = self._surplus.cpu().tolist()
        return overall > DOUBTFUL * std or (len(surplus) > 1 and Estimate(surplus).is_positive(LEVEL))
