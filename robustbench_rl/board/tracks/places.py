"""What `run --track` prints: each entry's curve, and its place among the published ones."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from robustbench_rl.board import sources, tables
from robustbench_rl.board.ranking import NOT_LEARNED, SHORT_RUN
from robustbench_rl.board.tracks.placing import Placing, Ranking
from robustbench_rl.board.tracks.ranked import ranking
from robustbench_rl.errors import printable
from robustbench_rl.store.identity import VictimIdentity
from robustbench_rl.store.rounding import rounded_down
from robustbench_rl.store.schema import Result


def places(results: Sequence[Result], track: str, folder: Path, warn: Callable[[str], None]) -> Iterator[str]:
    """The results are those just stored in the folder, where others may complete or lower their entries."""
    made = {(result.task, result.provenance.created, result.victim_identity) for result in results}
    shelf = sources.read([folder], sources.published())
    for problem in shelf.problems:
        warn(problem)
    for board in (board for board in shelf.boards if board.task in {result.task for result in results}):
        found = ranking(board, track)
        for each in found.placings:
            if any((r.task, r.provenance.created, r.victim_identity) in made for r in each.entry.results):
                yield ""
                yield from map(printable, _lines(found, each))


def _lines(found: Ranking, placing: Placing) -> Iterator[str]:
    places, proved = tables.digits(found.board), found.track.name == "certified"
    yield f"{placing.entry.label} on {found.board.title}: the {found.track.name} track"
    rows = [
        (f"budget {rung.x:.3g}" if rung.x and not proved else rung.name, rung.estimate, rung.reason or rung.credited)
        for rung in placing.curve
    ]
    rows += [("track score", placing.score, ", ".join(placing.flags))]
    numbers = [
        "–" if not each else rounded_down(each.mean, places) if proved else str(tables.number(each, places))
        for _, each, _ in rows
    ]
    left, width = max(len(name) for name, _, _ in rows), max(map(len, numbers))
    for (name, _, note), number in zip(rows, numbers, strict=True):
        yield f"  {name:<{left}}  {number:>{width}}  {note}".rstrip()
    yield f"  {_place(found, placing)}"


def _place(found: Ranking, placing: Placing) -> str:
    if not placing.score or placing.entry.blind or NOT_LEARNED in placing.flags:
        return f"It has no rank: {placing.reason}."
    published = [each for each in found.ranked if not found.board.is_outside(each.entry)]
    if not (rivals := [each for each in published if _victims(each) != _victims(placing)]):
        return "No other published entry ranks on this board."
    ahead = [each for each in rivals if each.score and each.score.mean > placing.score.mean]
    beside = f"behind {ahead[-1].entry.label}" if ahead else f"ahead of {rivals[0].entry.label}"
    doubt = " That is from too few episodes to count." if SHORT_RUN in placing.flags else ""
    return f"Among the published entries it takes place {len(ahead) + 1} of {len(rivals) + 1}, {beside}.{doubt}"


def _victims(placing: Placing) -> set[VictimIdentity]:
    return {result.victim_identity for rung in placing.curve for result in rung.results}
