"""The one upgrade from format 1. It happens in memory, as a file is read, and the file stays as it is."""

from typing import Any

from robustbench_rl.plugin import Task
from robustbench_rl.plugin.task import LADDER, MASKS, SENSOR_NOISE
from robustbench_rl.store.card import Card
from robustbench_rl.store.lists import track_lists
from robustbench_rl.store.schema import FORMAT, Result, TrackLists

BOUNDS = ("min_return", "max_return")
FORMAT_1_EPISODES = 20


def card(stored: Card) -> Card:
    """Format 1 found weights by their seal alone, so it is their key, or an attacker's series."""
    if stored.format > 1:
        return stored
    seal = stored.target.series if stored.target else stored.key
    return stored.model_copy(update={"format": Card.model_fields["format"].default, "seal": seal})


def result(stored: Result, name: str, task: Task | None) -> Result:
    """With what format 1 did not always record. Most of that comes from the task, where it can be had."""
    if stored.format > 1:
        return stored
    made = stored.provenance
    found: dict[str, Any] = {"opened": None, "tracks": made.tracks or (track_lists(task) if task else _usual_lists())}
    if task:
        found |= {"family": made.family or task.family, "horizon": task.horizon}
    for source in (vars(made), vars(stored), stored.configs.get("task"), task and vars(task)):
        bounds = {key: source.get(key) for key in BOUNDS} if isinstance(source, dict) else {}
        if numbers := {key: value for key, value in bounds.items() if isinstance(value, int | float)}:
            found |= numbers
            break
    idle = stored.threat.size and stored.threat.max_used == 0
    flags = sorted({*stored.flags, "changed-nothing"}) if idle else stored.flags
    return stored.model_copy(
        update={"format": FORMAT, "old_name": name, "flags": flags, "provenance": made.model_copy(update=found)}
    )


def _usual_lists() -> TrackLists:
    return TrackLists(
        noise=[*SENSOR_NOISE, *(f"mask:dims={dims}" for dims in MASKS)],
        ladder={f"auto:eps={eps}": eps for eps in LADDER},
        radii=[*LADDER],
        episodes=FORMAT_1_EPISODES,
    )
