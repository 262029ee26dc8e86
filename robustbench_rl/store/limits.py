"""What a result's task allows: its lowest and highest returns, its floor, and its tracks."""

import math
import tomllib
from functools import cache
from importlib import resources
from typing import Any

from robustbench_rl.estimates import Limits
from robustbench_rl.plugin.task import LADDER, MASKS, SENSOR_NOISE, Task
from robustbench_rl.store.schema import Result, TrackLists

FLOOR_SHARE = 0.05
"""A victim is at the floor once it keeps no more than this share of its clean return above the task's lowest."""
ENOUGH_EPISODES = 20
_KEYS = ("min_return", "max_return")


def limits(result: Result) -> Limits:
    """In raw returns. An older file has them only if it is a certificate, or if they are keys of its task."""
    config = result.configs.get("task")
    older = _unrecorded().get(result.task.partition(":")[0], {})
    for source in (vars(result.provenance), vars(result), config if isinstance(config, dict) else {}, older):
        if source.get("min_return") is source.get("max_return") is None:
            continue
        low, high = (value if isinstance(value := source.get(key), int | float) else None for key in _KEYS)
        if low is not None or high is not None:
            return Limits(low, high).holding(result.returns or [])
    return Limits()


def score_limits(result: Result) -> Limits:
    """On the normalised scale, where the task has one."""
    raw = limits(result)
    if not result.provenance.references:
        return raw
    return Limits(*(None if end is None else result.normalized(end) for end in raw))


def lowest_return(task: Task) -> float | None:
    """The return from which the share that a victim keeps is counted."""
    return task.references.low if task.references else task.min_return


def floor(clean: float, lowest: float | None) -> float:
    """There is none for a victim that starts below the task's reference, because it may have far to fall."""
    return -math.inf if lowest is None or clean < lowest else lowest + FLOOR_SHARE * (clean - lowest)


def at_floor(mean: float, example: Result, clean: float) -> bool:
    """Both are mean returns, on the task of the example."""
    references = example.provenance.references
    return mean <= floor(clean, references.low if references else limits(example).low)


def unrecorded_lists(result: Result) -> TrackLists:
    """For a file from before there were tracks, which cannot be on a ladder."""
    radii = _unrecorded().get(result.task.partition(":")[0], {}).get("radii", LADDER)
    noise = [*SENSOR_NOISE, *(f"mask:dims={dims}" for dims in MASKS)]
    return TrackLists(noise=noise, ladder={}, radii=radii, episodes=ENOUGH_EPISODES)


@cache
def _unrecorded() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("unrecorded_bounds.toml").read_text(encoding="utf-8"))
