"""Returns that no honest run would give."""

from collections.abc import Iterable, Sequence

from robustbench_rl.estimates import Limits
from robustbench_rl.store.limits import limits
from robustbench_rl.store.schema import Result

# How many widths of the usual range a return may lie outside it. References show a task's whole scale, and without
# them a rare success can dwarf everything else.
WIDTHS_WITH_REFERENCES = 3
WIDTHS_WITHOUT = 10


def out_of_bounds(returns: Sequence[float], bounds: Limits) -> str | None:
    if bounds.low is not None and min(returns) < bounds.low:
        return f"a return of {min(returns):g} is below the task's floor of {bounds.low:g}"
    if bounds.high is not None and max(returns) > bounds.high:
        return f"a return of {max(returns):g} is above the task's maximum of {bounds.high:g}"
    return None


def usual(result: Result) -> list[float]:
    """The ends of its returns, once the highest and lowest tenth are set aside."""
    ordered = sorted(result.returns or [])
    cut = max(1, len(ordered) // 10) if len(ordered) > 2 else 0
    return [ordered[cut], ordered[-1 - cut]] if ordered else []


def implausible(result: Result, seen: Iterable[float]) -> str | None:
    """A return far outside its own usual range, the task's references, and the returns `seen` elsewhere on the task."""
    if None not in limits(result):
        return None
    references = result.provenance.references
    known = [*usual(result), *seen, *((references.low, references.high) if references else (0,))]
    low, high = min(known), max(known)
    reach = (high - low) * (WIDTHS_WITH_REFERENCES if references else WIDTHS_WITHOUT)
    for episode, value in enumerate(result.returns or [], 1):
        if reach and not low - reach <= value <= high + reach:
            return (
                f"the return of episode {episode}, {value:g}, is implausible: "
                f"those on this task run from about {low:g} to {high:g}"
            )
    return None
