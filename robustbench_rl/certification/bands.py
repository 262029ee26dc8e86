"""Lower bounds on P(return ≥ threshold) that hold at every threshold *together*, with probability 1 − α."""

import math
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaln, xlogy

from robustbench_rl.errors import Unsupported

Floats = NDArray[np.float64]

MAX_THRESHOLDS = 1_000_000
MAX_SOLVED = 100_000  # past this many returns, the order band takes the level α / n, which is always safe


def band(name: str, returns: Floats, alpha: float, low: float | None, high: float | None) -> tuple[Floats, Floats]:
    """Rising thresholds, and the bound at each."""
    returns, n = np.sort(returns), len(returns)
    if name == "order":
        return returns, _order_bounds(n, alpha).copy()
    if name == "dkw":
        return returns, (np.arange(n, 0, -1) / n - math.sqrt(math.log(2 / alpha) / (2 * n))).clip(0)
    thresholds = whole_thresholds(low, high)
    if (returns % 1).any():
        raise Unsupported(f"the clopper-pearson band needs whole-number returns, not {returns[returns % 1 != 0][0]}")
    reached = n - np.searchsorted(returns, thresholds)
    bounds = betaincinv(reached.clip(1), n - reached + 1, alpha / len(thresholds))
    return thresholds, np.where(reached > 0, bounds, 0)


@lru_cache(maxsize=8)
def _order_bounds(n: int, alpha: float) -> Floats:
    """They do not depend on the returns, and a board's certificates have only a few lengths."""
    return _uniform_quantiles(n, local_level(n, alpha))[::-1]


def whole_thresholds(low: float | None, high: float | None) -> Floats:
    if low is None or high is None:
        raise Unsupported("the clopper-pearson band needs both a lowest and a highest possible return")
    if not 1 <= math.floor(high) - math.floor(low) <= MAX_THRESHOLDS:
        raise Unsupported(f"the clopper-pearson band needs 1 to {MAX_THRESHOLDS:,} whole numbers above the floor")
    return np.arange(math.floor(low) + 1, math.floor(high) + 1, dtype=np.float64)


@cache
def local_level(n: int, alpha: float) -> float:
    """The level γ at which each of n order statistics is bounded, so that all hold together. It errs low."""
    safe = alpha / n
    if n > MAX_SOLVED:
        return safe
    # The miss rate is close to a power of γ, so a secant on the logarithms lands in a few steps. It aims just under
    # α, and only a level that has been checked is returned.
    level, slope, last = alpha / (1 + 6 * math.log(n)), 0.85, None
    for _ in range(10):
        miss = max(1 - coverage(_uniform_quantiles(n, level)), level)
        if miss <= alpha:
            safe = max(safe, level)
            if miss > 0.995 * alpha:
                break
        here = (math.log(level), math.log(miss))
        if last and here[0] != last[0]:
            slope = min(1.0, max(0.3, (here[1] - last[1]) / (here[0] - last[0])))
        last = here
        level = min(alpha, level * (0.998 * alpha / miss) ** (1 / slope))
    return safe


def coverage(bounds: Floats) -> float:
    """P(U₍ᵢ₎ ≥ boundsᵢ for every i), for the order statistics of n uniform draws.

    The draws are a Poisson process of rate n, given n points in all. The event says that fewer than i points lie
    below the i-th bound, so the count's distribution is carried from bound to bound and cut off at each. Counts far
    below the cut-off and huge jumps are dropped, which can only lower the result.
    """
    n = len(bounds)
    width = min(n, int(6 * math.sqrt(n)) + 50)
    jumps = np.exp(_log_poisson(np.arange(32), n * np.diff(bounds, prepend=0)[:, None]))
    mass = np.zeros(width)  # at the i-th bound, entry j is for a count of i − width + j
    mass[-1] = jumps[0, 0]
    for jump in jumps[1:]:
        mass = np.convolve(mass, jump)[1 : width + 1]
    rest = np.arange(width, 0, -1)
    return float(mass @ np.exp(_log_poisson(rest, n * (1 - bounds[-1])) - _log_poisson(np.array(n), n)))


def _uniform_quantiles(n: int, level: float) -> Floats:
    ranks = np.arange(1, n + 1)
    return betaincinv(ranks, n - ranks + 1, level)


def _log_poisson(count: NDArray[np.int64], rate: Floats | float) -> Floats:
    return xlogy(count, rate) - rate - gammaln(count + 1)
