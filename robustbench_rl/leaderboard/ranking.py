"""The one ranking: a board's entries, by their worst case."""

from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean

import numpy as np

from robustbench_rl.estimates import Estimate, within_noise
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.entries import Entry, Score
from robustbench_rl.leaderboard.vouching import SELF_REPORTED
from robustbench_rl.results.worst_case import worst_case

NOT_LEARNED = "does-not-beat-baselines"
WAIVER = "waiver"


@dataclass(eq=False)
class Standing:
    entry: Entry
    clean: Estimate | None = None
    worst: Estimate | None = None
    """None, like the rank, where a gap that is not waived leaves the entry unranked."""
    average: float | None = None
    """Over the standard attacks that change anything."""
    rank: int | None = None
    peers: list[tuple[int, int]] = field(default_factory=list)
    """Runs of ranks whose worst case is within noise of this one's."""
    flags: list[str] = field(default_factory=list)


@lru_cache(maxsize=64)
def standings(board: Board) -> list[Standing]:
    """Best first, and then the unranked. Equal worst cases share a rank."""
    found = [_standing(board, entry) for entry in board.entries if entry.attacked]
    ranked = sorted((each for each in found if each.worst), key=lambda each: -_mean(each.worst))
    for place, each in enumerate(ranked):
        tied = place and _mean(each.worst) == _mean(ranked[place - 1].worst)
        each.rank = ranked[place - 1].rank if tied else place + 1
    if len(ranked) > 1:
        close = within_noise([each.worst for each in ranked if each.worst])
        np.fill_diagonal(close, False)
        rows, edges = np.nonzero(np.diff(close, axis=1, prepend=False, append=False))
        for row, start, end in zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True):
            ranked[row].peers.append((ranked[start].rank or 0, ranked[end - 1].rank or 0))
    if baselines := [
        each.clean for each in found if each.entry.blind and each.clean and SELF_REPORTED not in each.flags
    ]:
        bar = max(baseline.mean + (baseline.margin or 0) for baseline in baselines)
        for each in found:
            if each.clean and not each.entry.blind and each.clean.mean - (each.clean.margin or 0) <= bar:
                each.flags.append(NOT_LEARNED)
    return ranked + [each for each in found if not each.worst]


def flags(board: Board, cell: Score) -> list[str]:
    """The stored reasons to doubt a cell, and those that show beside the board's other results."""
    stored = [flag for result in cell.results for flag in result.flags]
    worked_out = [doubt.name for result in cell.results for doubt in board.doubts.get(id(result), ())]
    unchecked = [SELF_REPORTED for result in cell.results if result.returns and result.provenance.elsewhere]
    return sorted({*stored, *worked_out, *unchecked})


def clean_column(board: Board) -> str | None:
    return next((name for name, result in board.columns.items() if result.threat.kind == "none"), None)


def _standing(board: Board, entry: Entry) -> Standing:
    cells = [entry.cell(attack) for attack in board.standard]
    scored = [cell for cell in cells if cell.estimate]
    clean = next((cell.estimate for cell in scored if cell.results[0].threat.kind == "none"), None)
    standing = Standing(entry, clean, flags=sorted({flag for cell in scored for flag in flags(board, cell)}))
    if worst := worst_case(cells, blind=entry.blind):
        standing.worst = worst.lowest.estimate
        attacked = [_mean(cell.estimate) for cell in scored if cell.estimate is not clean]
        standing.average = fmean(attacked) if attacked else None
        if worst.waiver:
            standing.flags.append(WAIVER)
    return standing


def _mean(estimate: Estimate | None) -> float:
    assert estimate
    return estimate.mean
