"""Policy smoothing's bound (Kumar, Levine and Feizi, ICLR 2022), as a function of the attacker's budget τ.

For every threshold C, P(attacked return ≥ C) ≥ Φ(Φ⁻¹(P(return ≥ C)) − τ/σ).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from robustbench_rl.certification import bands
from robustbench_rl.errors import ComponentError


class Curve:
    def __init__(
        self,
        returns: Sequence[float],
        *,
        sigma: float,
        confidence: float,
        band: str,
        min_return: float | None,
        max_return: float | None,
    ) -> None:
        values = np.asarray(returns, np.float64)
        if min_return is not None and values.min() < min_return:
            raise ComponentError(f"a return of {values.min():g} is below the declared floor of {min_return:g}")
        if max_return is not None and values.max() > max_return:
            raise ComponentError(f"a return of {values.max():g} is above the declared maximum of {max_return:g}")
        self._sigma, self._floor = sigma, min_return
        self._thresholds, bounds = bands.band(band, values, 1 - confidence, min_return, max_return)
        self._margins = ndtri(bounds)

    def mean(self, radius: float) -> float | None:
        """A lower bound on expected return. There is none without a floor."""
        if self._floor is None:
            return None
        rises = np.diff(self._thresholds, prepend=self._floor)
        return self._floor + float(rises @ ndtr(self._margins - radius / self._sigma))

    def median(self, radius: float) -> float | None:
        """The highest threshold that an attacked episode still reaches at least half the time."""
        held = self._thresholds[self._margins >= radius / self._sigma]
        return float(held[-1]) if len(held) else None

    def mean_radius(self, target: float) -> float | None:
        """The largest budget at which `mean` is at least the target, which must be above the floor."""

        def holds(radius: float) -> bool:
            mean = self.mean(radius)
            return mean is not None and mean >= target

        if not holds(0):
            return None
        inside, outside = 0.0, 50 * self._sigma  # by 50σ, Φ has underflowed and the bound is the floor
        for _ in range(60):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if holds(middle) else (inside, middle)
        return inside

    def median_radius(self, target: float) -> float | None:
        """The largest budget at which `median` is at least the target."""
        margins = self._margins[self._thresholds >= target]
        return self._sigma * float(margins[0]) if len(margins) and margins[0] >= 0 else None
