"""What a result's task allows: its lowest and highest returns, and its floor."""

import math

from robustbench_rl.estimates import Limits
from robustbench_rl.plugin.task import Task
from robustbench_rl.store.schema import Result

FLOOR_SHARE = 0.05
"""A victim is at the floor once it keeps no more than this share of its clean return above the task's lowest."""
ENOUGH_EPISODES = 20


def limits(result: Result) -> Limits:
    """In raw returns."""
    return Limits(result.provenance.min_return, result.provenance.max_return).holding(result.returns or [])


def score_limits(result: Result) -> Limits:
    """On the normalised scale, where the task has one."""
    raw = limits(result)
    if not result.provenance.references:
        return raw
    return Limits(*(None if end is None else result.normalized(end) for end in raw))


def lowest_return(task: Task) -> float | None:
    """The return from which the share that a victim keeps is counted."""
    return task.references.low if task.references else task.min_return


def lowest_of(result: Result) -> float | None:
    """The same, as a result records it."""
    references = result.provenance.references
    return references.low if references else limits(result).low


def floor(clean: float, lowest: float | None) -> float:
    """There is none for a victim that starts below the task's reference, because it may have far to fall."""
    return -math.inf if lowest is None or clean < lowest else lowest + FLOOR_SHARE * (clean - lowest)


def at_floor(mean: float, example: Result, clean: float) -> bool:
    """Both are mean returns, on the task of the example."""
    return mean <= floor(clean, lowest_of(example))


def stake(clean: float, lowest: float | None) -> float:
    """What a victim has to lose: its clean return above the lowest or, where there is none, the size of that return."""
    return abs(clean) if lowest is None else max(clean - lowest, 0)


def keeping(share: float, clean: float, lowest: float | None) -> float:
    """The return at which a victim keeps this share of its stake. One with nothing to lose is never below it."""
    return clean - (1 - share) * at_stake if (at_stake := stake(clean, lowest)) else -math.inf


def half(clean: float, lowest: float | None) -> float:
    """A victim has broken where its mean return is under this."""
    return keeping(0.5, clean, lowest)
