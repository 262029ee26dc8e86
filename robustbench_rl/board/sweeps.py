"""Scores against the size of one attack. A fault's axis is the key that its plugin calls its size."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from robustbench_rl.board.boards import Board
from robustbench_rl.board.columns import links
from robustbench_rl.board.curves import Figure, Point, Series, sample_size, setting
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, entry_flags, flagged
from robustbench_rl.board.ranking import default_ranking
from robustbench_rl.board.ranking_tables import baseline
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import interval_notes
from robustbench_rl.grouping import grouped
from robustbench_rl.plugin import AttackPlugin, Size
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import spell, without
from robustbench_rl.store.schema import Result

BUDGET = Size(key="eps", limits=())


class Sweep(NamedTuple):
    title: str
    x_label: str
    start: float | None
    """Where the clean score lies. None where another part of the attack remains there."""
    model: Hashable


@lru_cache(maxsize=64)
def robustness(board: Board, only: frozenset[str] | None = None) -> list[Figure]:
    """A figure for each attack and threat model. Sweeps come first. `only` chooses among the columns."""
    current = (name for name, result in board.columns.items() if name == result.attack)
    found, figures = default_ranking(board), []
    ordered = dict.fromkeys([*(each.entry for each in found.placings), *board.entries])
    for sweep, places in _sweeps(board, (name for name in current if only is None or name in only)).items():
        drawn = {entry: series for entry in ordered if (series := _series(board, entry, places, sweep.start))}
        if shown := board.lineup(drawn):
            made = Figure(rounded(sweep.title), board.title, sweep.x_label, board.unit, [drawn[e] for e in shown])
            notes = interval_notes([board.example])
            figures.append(replace(made, notes=notes, about=setting(board), baseline=baseline(found)))
    return sorted(figures, key=lambda figure: (-max(len(each.points) for each in figure.series), figure.title))


def _series(board: Board, whole: Entry, places: Mapping[str, float], start: float | None) -> Series | None:
    """A budget that was chosen for one training seed is left out, because it says nothing of the others."""
    if whole.columns.isdisjoint(places):
        return None
    entry, points, missed = whole.under(places), list[Point](), False
    for name, x in sorted(places.items(), key=lambda item: item[::-1]):
        cell = flagged(board, entry, name) if name in entry.columns else None
        if cell and cell.estimate and not (name in board.off_ladder and SEEDS_LEFT_OUT in cell.doubts):
            points.append(replace(Point.scored(board, cell), x=x, apart=missed))
            missed = False
        else:
            missed |= name in board.lists.ladder
    if not points:
        return None
    results = [run for point in points for run in flagged(board, entry, point.label).results]
    if start is not None and (clean := flagged(board, entry, board.clean)).estimate:
        points = sorted([replace(Point.scored(board, clean), x=start), *points], key=lambda point: point.x)
    flags = (*entry_flags(board, whole), *[SEEDS_LEFT_OUT] * (len(entry.attacked) < len(whole.attacked)))
    return Series(entry.title, points, (), sample_size(results, len(entry.attacked)), flags, entry.record)


def _sweeps(board: Board, columns: Iterable[str]) -> dict[Sweep, dict[str, float]]:
    """Each with its columns' places. One with no clean score takes two columns to make a line."""
    places = ((sweep, name, x) for name in columns for sweep, x in _places(board.columns[name]))
    found = {sweep: {name: x for _, name, x in each} for sweep, each in grouped(places, lambda each: each[0]).items()}
    return {sweep: xs for sweep, xs in found.items() if sweep.start is not None or len(xs) > 1}


def _places(result: Result) -> Iterator[tuple[Sweep, float]]:
    threat, parts, plugins = result.threat, links(result), installed().all(AttackPlugin)
    declared = [plugins[part.name].sizes if part.name in plugins else () for part in parts]
    if not (threat.links or any(declared)):
        if threat.size:
            yield Sweep(without(result.attack, "eps", "dims"), threat.perturbation.label, 0, threat.model), threat.size
        return
    varied = [
        (place, size, start, x)
        for place, part in enumerate(parts)
        for size in declared[place] or [BUDGET]
        if isinstance(x := part.values.get(size.key), float)
        and x != (start := result.provenance.horizon if size.harmless is None else size.harmless)
    ]
    for place, size, start, x in varied:
        rest = ({k: v for k, v in part.written.items() if (i, k) != (place, size.key)} for i, part in enumerate(parts))
        title = "+".join(spell(part.name, keys) for part, keys in zip(parts, rest, strict=True))
        if threat.links or len(declared[place]) > 1:
            title += f", by {parts[place].name + ' ' if threat.links else ''}{size.key}"
        label = (
            threat.perturbation.label
            if threat.kind == "gaussian"
            else size.key + f" ({size.unit})" * (size.unit not in ("", size.key))
        )
        alone = len(varied) == len(parts) == 1
        yield Sweep(title, label, start if alone else None, None if threat.links else threat.model), x
