"""Whether stored returns agree with those of a rerun from the same starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from robustbench_rl.estimates import Estimate, critical, signed_rank_p

POWER = 0.8
NEGLIGIBLE = 0.005  # a gap under this share of the mean is put down to another machine's rounding
LAST_DIGITS = 1e-6  # of a return. A float32 action that another machine rounds the other way moves it by less


def changed(stored: Sequence[float], rerun: Sequence[float]) -> list[int]:
    """The episodes whose returns differ by more than their last digits."""
    pairs = enumerate(zip(stored, rerun, strict=False))
    return [i for i, (old, new) in pairs if not math.isclose(old, new, rel_tol=LAST_DIGITS, abs_tol=1e-9)]


def edited(stored: Sequence[float], rerun: Sequence[float]) -> str | None:
    """A return that has changed, where most repeat down to digits that any other rounding would have moved.

    Coarse rewards show no such digits, and there rounding may tip a close decision in one episode alone.
    """
    equal = sum(old == new and abs(new - round(new, 4)) > 1e-9 for old, new in zip(stored, rerun, strict=True))
    if 2 * equal < len(rerun) or not (others := changed(stored, rerun)):
        return None
    return (
        f"{equal:,} of {len(rerun):,} returns repeat exactly, "
        f"but episode {others[0] + 1} gives {rerun[others[0]]:.10g}, not the stored {stored[others[0]]:.10g}"
    )


@dataclass(frozen=True)
class Gap:
    problem: str | None
    detectable: float
    """The smallest gap in mean return that would be found four times in five."""


def gap(stored: Estimate, rerun: Estimate, level: float) -> Gap:
    """A paired t-test and a signed-rank test, which share the level. One outlier can blunt only the first."""
    differences, floor = stored.minus(rerun), NEGLIGIBLE * abs(rerun.mean)
    freedom, error = differences.freedom, differences.error
    threshold = max(floor, critical(freedom, level / 2) * error if freedom else 0)
    problem = None
    if abs(differences.mean) > threshold:
        problem = "the means differ by more than chance explains"
    elif signed_rank_p([value for value in differences.values if abs(value) > floor]) < level / 2:
        problem = "its returns lie on one side of the rerun's more often than chance explains"
    return Gap(problem, threshold + (critical(freedom, 2 * (1 - POWER)) * error if freedom else 0))
