"""Whether the entries of a submission have all the cells of a track."""

from collections.abc import Iterator, Sequence

from robustbench_rl.board.boards import Board, boards
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.grouping import grouped
from robustbench_rl.store.schema import Result


def incomplete(submitted: Sequence[Result], everything: Sequence[Result], track: str | None) -> Iterator[str]:
    """Each entry that was added to must be complete on the track or, with none, on any. What is filed counts too.

    A task's lists of attacks may change, so any lists that the entry's own results record will do.
    """
    added, tracks = {*map(id, submitted)}, [track] if track else [*TRACKS]
    for board in boards(("", result) for result in everything):
        for entry in board.entries:
            runs = [run for each in entry.victims for found in each.runs.values() for run in found]
            proofs = [certificate for each in entry.victims for certificate in each.certificates]
            if added.isdisjoint(map(id, runs if "standard" in tracks else runs + proofs)):
                continue
            views = [(board, entry)] if _has_any(board, entry, tracks) else _as_recorded(runs + proofs)
            if not any(_has_any(*view, tracks) for view in views):
                others = [name for name in TRACKS if not _lacks(board, entry, name)]
                advice = f". It is complete for --track {others[0]}" if others else ""
                gaps = _lacks(board, entry, track) if track else [_lacks_all(board, entry)]
                yield from (f"{entry.label} on {board.title} {gap}{advice}" for gap in gaps)


def _as_recorded(results: Sequence[Result]) -> Iterator[tuple[Board, Entry]]:
    """One entry, alone on a board, under each set of lists that its results record."""
    for made, *_ in grouped((r.provenance for r in results), lambda p: repr([p.tracks, p.standard_attacks])).values():
        lists = {"tracks": made.tracks, "standard_attacks": made.standard_attacks}
        for board in boards(("", result.noting(**lists)) for result in results):
            yield from ((board, entry) for entry in board.entries)


def _has_any(board: Board, entry: Entry, tracks: Sequence[str]) -> bool:
    return any(not _lacks(board, entry, track) for track in tracks)


def _lacks_all(board: Board, entry: Entry) -> str:
    firsts = dict.fromkeys(_lacks(board, entry, track)[0] for track in TRACKS)
    return f"is complete on no track: it {'; it '.join(firsts)}"


def _lacks(board: Board, entry: Entry, track: str) -> list[str]:
    if track == "standard" or entry.blind:  # every training seed needs every standard attack
        cells = {attack: entry.cell(attack) for attack in board.standard}
        return [f"lacks the standard attack {a}: {c.reason}" for a, c in cells.items() if not (c.estimate or c.waived)]
    if not (placing := TRACKS[track].place(board, entry)):
        return [f"has nothing on the {track} track"]
    if not placing.score:
        return [f"is not complete on the {track} track ({placing.reason})"]
    return [] if placing.clean else ["lacks its clean score"]
