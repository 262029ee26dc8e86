"""Which of a board's columns lie along one axis. A fault's axis is the key that its plugin calls its size."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from robustbench_rl.board.boards import Board
from robustbench_rl.board.columns import links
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


def sweeps(board: Board, columns: Iterable[str]) -> dict[Sweep, dict[str, float]]:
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
