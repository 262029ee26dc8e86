"""Ranks, the bar that blind agents set, and a board's entries by their worst case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean

import numpy as np

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.vouching import SELF_REPORTED
from robustbench_rl.board.worst_case import worst_case
from robustbench_rl.estimates import Estimate, within_noise

NOT_LEARNED = "does-not-beat-baselines"
CHANGED_NOTHING = "changed-nothing"
SHORT_RUN = "short-run"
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
    found = [standing_of(board, entry) for entry in board.entries if entry.attacked]
    for each in found:
        if each.clean and not each.entry.blind and fails_baselines(board, each.entry, each.clean):
            each.flags.append(NOT_LEARNED)
        if board.is_outside(each.entry) and any(board.is_short(each.entry.cell(a).results) for a in board.standard):
            each.flags.append(SHORT_RUN)
    scored = sorted((each for each in found if each.worst), key=lambda each: -_mean(each.worst))
    ranked = [each for each in scored if SHORT_RUN not in each.flags] or scored
    for each, (rank, peers) in zip(ranked, ranks_and_peers([s.worst for s in ranked if s.worst]), strict=True):
        each.rank, each.peers = rank, peers
    return ranked + [each for each in scored if not each.rank] + [each for each in found if not each.worst]


def ranks_and_peers(scores: Sequence[Estimate]) -> list[tuple[int, list[tuple[int, int]]]]:
    """For scores in falling order: each one's rank, and the runs of ranks that are within noise of it."""
    ranks: list[int] = []
    for place, each in enumerate(scores):
        ranks.append(ranks[-1] if place and each.mean == scores[place - 1].mean else place + 1)
    peers: list[list[tuple[int, int]]] = [[] for _ in scores]
    if len(scores) > 1:
        close = within_noise(scores)
        np.fill_diagonal(close, False)
        rows, edges = np.nonzero(np.diff(close, axis=1, prepend=False, append=False))
        for row, start, end in zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True):
            peers[row].append((ranks[start], ranks[end - 1]))
    return [*zip(ranks, peers, strict=True)]


def fails_baselines(board: Board, entry: Entry, clean: Estimate) -> bool:
    """Whether a clean interval is not above those of the agents that ignore their observations."""
    return clean.mean - (clean.margin or 0) <= _bar(board, board.is_outside(entry))


@lru_cache(maxsize=128)
def _bar(board: Board, for_outsider: bool) -> float:
    """A baseline from outside alters no published verdict."""
    tops = [-math.inf]
    for entry in (entry for entry in board.entries if entry.blind):
        cell = entry.cell(clean_column(board) or "")
        counts = not board.is_outside(entry) or (for_outsider and not board.is_short(cell.results))
        if cell.estimate and counts and SELF_REPORTED not in flags(board, cell):
            tops.append(cell.estimate.mean + (cell.estimate.margin or 0))
    return max(tops)


def flags(board: Board, cell: Score) -> list[str]:
    """The stored reasons to doubt a cell, and those that show beside the board's other results."""
    stored = [flag for result in cell.results for flag in result.flags]
    worked_out = [doubt.name for result in cell.results for doubt in board.doubts.get(id(result), ())]
    unchecked = [SELF_REPORTED for result in cell.results if result.returns and result.provenance.elsewhere]
    idle = [CHANGED_NOTHING for result in cell.results if result.threat.size and result.threat.max_used == 0]
    return sorted({*stored, *worked_out, *unchecked, *idle})  # files from before that flag lack it


def score_flags(board: Board, cell: Score) -> tuple[str, ...]:
    """Those of a score that is shown away from its entry's row in a ranking."""
    return *flags(board, cell), *[SHORT_RUN] * board.is_short(cell.results)


def entry_flags(board: Board, entry: Entry) -> tuple[str, ...]:
    """The doubts that go with every score of an entry."""
    clean = entry.cell(clean_column(board) or "").estimate
    return (NOT_LEARNED,) if clean and not entry.blind and fails_baselines(board, entry, clean) else ()


@lru_cache(maxsize=64)
def clean_column(board: Board) -> str | None:
    return next((name for name, result in board.columns.items() if result.threat.kind == "none"), None)


def standing_of(board: Board, entry: Entry) -> Standing:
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
