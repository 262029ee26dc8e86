"""Whether the entries of a submission have all the cells of a track."""

from collections.abc import Iterator, Sequence

from robustbench_rl.board.boards import Board, boards
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.store.schema import Result


def incomplete(results: Sequence[Result], existing: Sequence[Result], tracks: Sequence[str]) -> Iterator[str]:
    """Each entry that the results add to must be complete on one of the tracks, together with what is filed."""
    submitted = {id(result) for result in results}
    everything = {id(result): ("", result) for result in [*existing, *results]}
    for board in boards(everything.values()):
        for entry in board.entries:
            runs = [run for each in entry.victims for found in each.runs.values() for run in found]
            proofs = [] if "standard" in tracks else [c for each in entry.victims for c in each.certificates]
            if any(id(each) in submitted for each in runs + proofs) and all(_lacks(board, entry, t) for t in tracks):
                others = [track for track in TRACKS if not _lacks(board, entry, track)]
                advice = f". It is complete for --track {others[0]}" if others else ""
                yield from (f"{entry.label} on {board.title} {gap}{advice}" for gap in _lacks(board, entry, tracks[-1]))


def _lacks(board: Board, entry: Entry, track: str) -> list[str]:
    if track == "standard" or entry.blind:  # every training seed needs every standard attack
        cells = {attack: entry.cell(attack) for attack in board.standard}
        return [f"lacks the standard attack {a}: {c.reason}" for a, c in cells.items() if not (c.estimate or c.waived)]
    if not (placing := TRACKS[track].place(board, entry)):
        return [f"has nothing on the {track} track"]
    if not placing.score:
        return [f"is not complete on the {track} track ({placing.reason})"]
    return [] if placing.clean else ["lacks its clean score"]
