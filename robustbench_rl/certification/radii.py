"""The closed-form radii of Wang et al. (USENIX Security 2025), in ℓ₂ norm, for smoothing noise of std `sigma`.

Each is only as sure as its inputs: pass lower confidence bounds, not sample estimates. Each returns None where
its theorem certifies nothing, even with no attack.
"""

import math
from statistics import NormalDist

from robustbench_rl.errors import InputError


def threshold_radius(*, sigma: float, target: float, threshold: float, probability: float) -> float | None:
    """Theorem 1: σ·[Φ⁻¹(p) − Φ⁻¹(ξ / r)], the episode budget up to which expected return is at least `target`.

    `probability` p bounds P(return ≥ `threshold` r) from below. Returns must never be negative.
    """
    _require(threshold > 0 and target > 0, "threshold and target must be positive")
    _require(0 <= probability <= 1, "probability must lie between 0 and 1")
    return _radius(sigma, probability, target / threshold)


def soft_radius(*, sigma: float, target: float, mean: float, min_return: float, max_return: float) -> float | None:
    """Theorem 3: σ·[Φ⁻¹((m − A)/(B − A)) − Φ⁻¹((ξ − A)/(B − A))], the episode budget for `target`.

    `mean` m bounds the unattacked expected return from below, and every return lies in [A, B].
    """
    span = max_return - min_return
    _require(0 < span < math.inf and min_return <= mean <= max_return, "mean must lie within the bounds on return")
    _require(target > min_return, "target must be above min_return")
    return _radius(sigma, (mean - min_return) / span, (target - min_return) / span)


def local_radius(*, sigma: float, best: float, runner_up: float, low: float, high: float) -> float | None:
    """Theorem 4: σ/2·[Φ⁻¹((Q₁ − l)/(u − l)) − Φ⁻¹((Q₂ − l)/(u − l))], the radius at *one step*.

    Within it, the best action of the noise-averaged Q does not change. `best` bounds that action's averaged Q from
    below, `runner_up` bounds every other's from above, and Q lies in [l, u]. This is no certificate of return.
    """
    span = high - low
    _require(0 < span < math.inf and low <= best <= high and low <= runner_up <= high, "Q must lie in [low, high]")
    return _radius(sigma / 2, (best - low) / span, (runner_up - low) / span)


def _radius(scale: float, have: float, need: float) -> float | None:
    _require(0 < scale < math.inf, "sigma must be positive")
    if have <= need:
        return 0.0 if have == need else None
    if have == 1 or need == 0:
        return math.inf
    return scale * (NormalDist().inv_cdf(have) - NormalDist().inv_cdf(need))


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InputError(problem)
