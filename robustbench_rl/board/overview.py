"""Each defense across tasks: an interquartile mean with a bootstrap interval (after Agarwal et al., NeurIPS 2021).

Defenses are compared only where every one of them has a score: on the same tasks and, within a task, the same agents.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point
from robustbench_rl.board.flags import SHORT_RUN, flag_notes
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.tables import Item, Table, measured
from robustbench_rl.board.tracks import Placing
from robustbench_rl.estimates import critical
from robustbench_rl.grouping import grouped
from robustbench_rl.store.limits import limits

FEWEST_TASKS = 5
RESAMPLES = 2_000
UNDEFENDED = "none"
SCALE = (
    "Every task is put on one scale. Where it has reference returns, a random policy scores 0 and an expert 100. "
    "Elsewhere, 0 is the lowest possible return and 100 is the board's best clean score. "
    "A task with neither is left out."
)


class _Slot(NamedTuple):
    """Where defenses can be compared."""

    board: Board
    task: str
    agent: str
    title: str
    """The agent's."""


class _Scaled(NamedTuple):
    value: float
    low: float
    high: float
    flags: Sequence[str]
    contends: bool
    """Whether it beats the blind baseline."""


@dataclass(frozen=True)
class AcrossTasks:
    defense: str
    mean: float
    interval: tuple[float, float] | None
    """None where there are too few tasks."""
    wins: int
    """On how many tasks it is above every other defense, and the blind baseline, by more than noise."""
    flags: Sequence[str]


@dataclass(frozen=True)
class Rivalry:
    """Defenses that all have a score on the same tasks and agents, best first."""

    track: str
    tasks: Sequence[str]
    agents: Sequence[str]
    defenses: Sequence[AcrossTasks]


def rivalries(boards: Sequence[Board], track: str) -> list[Rivalry]:
    """Widest first. A defense is met once, where it shares the most tasks with a rival. One task is a board's job."""
    scores: dict[str, dict[_Slot, _Scaled]] = {}
    for board in (board for board in boards if board.protocol == "strict"):
        for defense, slot, scaled in _scores(board, track):
            scores.setdefault(defense, {})[slot] = scaled
    scores = {defense: slots for defense, slots in scores.items() if _breadth({*slots})[0] > 1}
    found, met = [], {UNDEFENDED}
    for defense in sorted(scores, key=lambda name: (-_breadth({*scores[name]})[0], name)):
        if defense in met:
            continue
        overlaps = (scores[defense].keys() & scores[rival].keys() for rival in sorted(scores) if rival != defense)
        if _breadth(shared := max(overlaps, key=_breadth, default=set()))[0] > 1:
            members = {name: slots for name, slots in scores.items() if shared <= slots.keys()}
            met |= {*members}
            found.append(_compare(track, [slot for slot in scores[defense] if slot in shared], members))
    return sorted(found, key=lambda each: -len(each.tasks))


def _breadth(slots: set[_Slot]) -> tuple[int, int]:
    return len({slot.task for slot in slots}), len(slots)


def _scores(board: Board, track: str) -> list[tuple[str, _Slot, _Scaled]]:
    """An entry that does not beat the baselines counts too, because leaving it out would flatter its defense."""
    ranked = ranking(board, track)
    placings = [each for each in ranked.placings if not each.entry.blind and SHORT_RUN not in each.flags]
    if not (scale := _scale(board, placings)):
        return []
    found, contenders = [], {*ranked.contenders}
    for each in placings:
        if score := each.score:
            name = each.entry.methods["defense"][1] if each.entry.published else each.entry.titles[1]
            name += f" ({each.entry.note})" if each.entry.outside else ""
            slot = _Slot(board, each.entry.task, each.entry.agent, each.entry.methods["agent"][1])
            low, high = map(scale, score.ends)
            found.append((name, slot, _Scaled(scale(score.mean), low, high, each.flags, each in contenders)))
    return found


def _scale(board: Board, placings: Sequence[Placing]) -> Callable[[float], float] | None:
    """Published entries set it, where there are any, so that the user's own move no published figure."""
    if board.references:
        return float
    if not placings or (low := limits(board.example).low) is None:
        return None
    cells = ((entry, entry.cell(board.clean)) for entry in board.entries)
    cleans = [(entry, cell.estimate) for entry, cell in cells if not board.is_short(cell.results)]
    cleans += [(each.entry, each.clean) for each in placings]
    _, high = max(((not entry.outside, clean.mean) for entry, clean in cleans if clean), default=(0, low))
    return (lambda value: 100 * (value - low) / (high - low)) if high > low else None


def _compare(track: str, slots: Sequence[_Slot], members: dict[str, dict[_Slot, _Scaled]]) -> Rivalry:
    """A task counts once, however many agents it has."""
    tasks = grouped(slots, lambda slot: slot.task)

    def means(part: str) -> NDArray[np.float64]:
        rows = (
            [fmean(getattr(own[slot], part) for slot in task) for task in tasks.values()] for own in members.values()
        )
        return np.array([*rows])

    values, low, high = means("value"), means("low"), means("high")
    clear = (low[:, None] > high).sum(axis=1) == len(members) - 1
    wins = (clear & (means("contends") == 1)).sum(axis=1)
    found = [
        AcrossTasks(
            name,
            float(interquartile_mean(row)),
            bootstrap_interval(row),
            int(won),
            sorted({flag for slot in slots for flag in own[slot].flags}),
        )
        for (name, own), row, won in zip(members.items(), values, wins, strict=True)
    ]
    return Rivalry(track, [*tasks], sorted({slot.title for slot in slots}), sorted(found, key=lambda each: -each.mean))


def interquartile_mean(values: NDArray[np.float64]) -> Any:
    """The mean of the middle half, along the last axis. A value that straddles a quartile counts in part."""
    weights = np.diff(np.linspace(0, 1, values.shape[-1] + 1).clip(0.25, 0.75))
    return np.sort(values, axis=-1) @ (2 * weights)


def bootstrap_interval(values: NDArray[np.float64]) -> tuple[float, float] | None:
    """At 95%, from resampled tasks. Plain percentiles are too narrow for a few, so they are expanded by Student's t."""
    if (count := len(values)) < FEWEST_TASKS:
        return None
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    tail = NormalDist().cdf(-math.sqrt(count / (count - 1)) * critical(count - 1))
    low, high = np.quantile(interquartile_mean(values[draws]), [tail, 1 - tail])
    return float(low), float(high)


def table(rivalry: Rivalry) -> Table:
    count = len(rivalry.tasks)
    caption = (
        f"Tasks: {', '.join(rivalry.tasks)}. Agents, wherever every defense has them: {', '.join(rivalry.agents)}."
    )
    header = ["Defense", "Interquartile mean", "Wins on", "Flags"]
    made = Table(f"Defenses across {count} tasks: {rivalry.track} track", caption, header)
    for each in rivalry.defenses:
        low, high = each.interval or (None, None)
        score, doubts = measured(Point(0, each.mean, each.interval, flags=tuple(each.flags)), 1), ", ".join(each.flags)
        made.rows.append([Item(each.defense), score, Item(f"{each.wins} of {count}", "number"), Item(doubts)])
        about = {"track": rivalry.track, "tasks": " | ".join(rivalry.tasks), "agents": " | ".join(rivalry.agents)}
        values = {"unit": "Interquartile mean, from 0 to 100", "value": each.mean, "low": low, "high": high}
        made.records.append(about | {"defense": each.defense} | values | {"highest_on": each.wins, "flags": doubts})
    if count < FEWEST_TASKS:
        made.notes.append(f"{count} tasks are too few for an interval, which takes {FEWEST_TASKS}.")
    else:
        made.notes.append("The 95% interval comes from resampling the tasks.")
    made.notes += [
        SCALE,
        "A defense wins a task if it is above the others, and the blind baseline, by more than noise.",
        *["A flag here was raised on one task or more."] * bool(made.doubts),
        *flag_notes(made.doubts),
    ]
    return made
