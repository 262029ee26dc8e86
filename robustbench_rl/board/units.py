"""Returns in a board's unit, which is the normalised score where the task has references, and their intervals."""

from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

from robustbench_rl.estimates import NO_KNOWN_FAILURE, Estimate, Limits, extremes
from robustbench_rl.plugin import References
from robustbench_rl.store.limits import score_limits
from robustbench_rl.store.schema import Result


def in_unit(results: Iterable[Result]) -> list[float]:
    values: list[float] = []
    for result in results:
        if references := result.provenance.references:
            low, scale = references.low, 100 / (references.high - references.low)
            values += [scale * (value - low) for value in result.returns or ()]
        else:
            values += result.returns or ()
    return values


def as_return(references: References | None, score: float) -> float:
    return references.low + score * (references.high - references.low) / 100 if references else score


def mean_return(runs: Sequence[Result]) -> float:
    """Raw, whatever the board's unit."""
    return sum((run.mean or 0) * run.episodes for run in runs) / sum(run.episodes for run in runs)


def ended_early(runs: Sequence[Result]) -> float | None:
    """The share of episodes that the environment ended before their time. Older results did not record it."""
    endings = [run.terminated for run in runs]
    return fmean(each for run in endings for each in run or ()) if endings and all(endings) else None


def estimate(runs: Sequence[Result]) -> Estimate:
    """Of one victim under one attack, from a result for each evaluation seed."""
    return over_starts(in_unit(runs), tuple((run.seed, run.episodes) for run in runs), runs[0])


def over_starts(values: Sequence[float], pairing: Hashable, example: Result) -> Estimate:
    """From a value for each start, on the task of the example."""
    return Estimate(values, pairing, score_limits(example), extremes=_extremes(example))


def interval_notes(examples: Iterable[Result]) -> list[str]:
    """What a table of intervals on these results' tasks has to say of them."""
    return [NO_KNOWN_FAILURE] * any(_extremes(each).low is None for each in examples)


def _extremes(result: Result) -> Limits:
    return extremes(score_limits(result), (0, 100) if result.provenance.references else None)
