"""What `run` and `certify` print once their cells are scored."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from robustbench_rl.board import ranking_tables, tables
from robustbench_rl.board.doubts import doubts
from robustbench_rl.board.places import Place, Places
from robustbench_rl.errors import printable
from robustbench_rl.grouping import grouped
from robustbench_rl.printing.certificate_table import certificate_tables
from robustbench_rl.printing.table import AgentTable
from robustbench_rl.store.naming import spec_names
from robustbench_rl.store.results import ResultStore
from robustbench_rl.store.schema import Result


def show(
    results: Sequence[Any], track: str | None, folder: Path | None, warn: Callable[[str], None]
) -> Iterator[RenderableType]:
    """The results are those just stored in the folder. A certificate of the user's own returns has none."""
    if not folder:
        yield from certificate_tables(results)
        return
    track, places = track and track.strip().lower(), Places(folder.expanduser(), warn)
    if results[0].kind != "run":
        yield from certificate_tables(results)
        yield from _certified_places(results, places) if track else ()
        return
    doubted = doubts([*results, *ResultStore(folder.expanduser(), warn).certificates(results)])
    agents, defenses = spec_names(results, "agent"), spec_names(results, "defense")
    for group in _groups(results):
        victims = grouped(group, lambda result: result.defense)
        placed = {
            name: {defense: place for defense, cells in victims.items() if (place := places.of(cells, name))}
            for name in ([track] if track else _tracks_run(group))
        }
        yield from AgentTable(group, agents[group[0].agent], defenses, placed).show(doubted)
    if advice := _stronger(results, folder):
        yield Text(f"\n{printable(advice)}")


def _groups(results: Sequence[Result]) -> Iterator[list[Result]]:
    """Those of one table. Runs of different lengths share it, unless they are of the same cell."""
    for group in grouped(results, lambda r: (r.task, r.agent, r.protocol, r.seed)).values():
        repeated = len({(result.defense, result.attack) for result in group}) < len(group)
        yield from grouped(group, lambda result: result.episodes).values() if repeated else [group]


def _tracks_run(group: Sequence[Result]) -> list[str]:
    """A ladder may stop at any budget, so its first is enough."""
    if not (lists := group[0].provenance.tracks):
        return []
    needed = {"noise": lists.noise, "adversary": [*lists.ladder][:1]}
    return [name for name, attacks in needed.items() if attacks and {*attacks} <= {each.attack for each in group}]


def _certified_places(results: Sequence[Result], places: Places) -> Iterator[Text]:
    found = (places.of([each], "certified") for each in results)
    for place in {place.placing: place for place in found if place}.values():
        yield Text(f"\n{printable(place.placing.entry.label)}: the certified track", style="bold")
        yield from map(Text, _certified_lines(place))


def _certified_lines(place: Place) -> Iterator[str]:
    places = tables.digits(place.ranking.board)
    yield f"{place.ranking.track.method} The unit is the {place.ranking.unit.lower()}."
    for rung in place.placing.curve:
        yield f"  {rung.name:<16}{tables.number(rung.estimate, places, proved=True) if rung.estimate else rung.reason}"
    yield f"  {ranking_tables.TRACK_SCORE:<16}{ranking_tables.score(place.ranking, place.placing, places)}"
    yield printable(str(place))


def _stronger(results: Sequence[Result], folder: Path) -> str | None:
    """Where victims have met bounded attacks, but not the search that their task's ladder uses."""
    weak, searched = [], set()
    for each in (result for result in results if result.returns and not result.provenance.blind):
        if lists := each.provenance.tracks:
            if each.attack.partition(":")[0] in {name.partition(":")[0] for name in lists.ladder}:
                searched.add(each.task)
            elif lists.ladder and each.threat.bounded and not each.threat.scope and each.attack not in lists.noise:
                weak.append(each)
    if not (weak := [each for each in weak if each.task not in searched]):
        return None
    flags = {role: [*dict.fromkeys(getattr(each, role) for each in weak)] for role in ("task", "agent", "defense")}
    flags["defense"] = [name for name in flags["defense"] if name != "none"]
    flags["protocol"] = [weak[0].protocol] * (weak[0].protocol != "strict")
    flags["out"] = [str(folder)] * (folder != Path("results"))
    words = [word for flag, values in flags.items() for value in values for word in (f"--{flag}", value)]
    command = shlex.join(["robustbench-rl", "run", *words, "--track", "adversary"])
    return f"These attacks are weak, and auto often finds far worse. To search with it: {command}"
