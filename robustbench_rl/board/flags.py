"""Flags. Some say who may have a rank, and the others say why to doubt a score."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.ledger import SELF_REPORTED
from robustbench_rl.estimates import Estimate
from robustbench_rl.store.schema import Result

NOT_LEARNED = "does-not-beat-baselines"
SHORT_RUN = "short-run"
BELOW_BASELINE = "below-baseline"
WAIVER = "waiver"
SEEDS_LEFT_OUT = "seeds-left-out"

RANK_RULES = {
    NOT_LEARNED: "its clean interval is not above those of the agents that ignore their observations",
    SHORT_RUN: "it has too few episodes to rank beside longer runs",
    BELOW_BASELINE: "on this track, it scores less than an agent that ignores its observations",
}
DOUBTS = {
    SELF_REPORTED: "its plugin, weights or files are not in this project, and no maintainer has run it again",
    WAIVER: "an attack that needs a critic is waived, so the worst case is over fewer attacks",
    SEEDS_LEFT_OUT: "some of its training seeds have not been run under these attacks",
    "zero-gradients": "most gradients were zero, so the attack may be missing the worst case",
    "non-finite-gradients": "a gradient was NaN or infinite, so the attack may be missing the worst case",
    "random-victim-not-averaged": "the attack took one draw of a random victim, so it may be missing the worst case",
    "changed-nothing": "the attack had a budget and changed no observation, so its score is a clean one",
    "budget-unspent": "the attack spent under half of its budget, so it may be missing the worst case",
    "noise-above-threat": "the noise was significantly larger than the attack declares",
    "actions-out-of-bounds": "some actions were outside their bounds, and reached the environment unclipped",
    "unseeded-environment": "the environment does not repeat from its seed, so cells are not paired",
    "random-beats-adaptive": "noise of the same size does more harm, so an attack is missing the worst case",
    "return-rises-with-eps": "a smaller budget of the same attack does more harm",
    "weights-predate-code": "a plugin was edited after its weights were trained, and they were not trained again",
    "below-certificate": "an attacked mean lies below the certificate, which points to a bug",
}
MEANINGS = RANK_RULES | DOUBTS


def flag_notes(raised: Collection[str]) -> list[str]:
    return [f"{flag}: {meaning}" for flag, meaning in MEANINGS.items() if flag in raised]


def doubts_of(board: Board, results: Sequence[Result]) -> list[str]:
    """The stored reasons to doubt a score, and those that show beside the board's other results."""
    stored = [flag for result in results for flag in result.flags]
    worked_out = [doubt.name for result in results for doubt in board.doubts.get(id(result), ())]
    unchecked = [SELF_REPORTED for result in results if result.returns and result.provenance.elsewhere]
    return sorted({*stored, *worked_out, *unchecked})


def flagged(board: Board, entry: Entry, column: str) -> Score:
    """A cell over the training seeds that have been run, with its doubts."""
    cell = (part := entry.under([column])).cell(column)
    left_out = [SEEDS_LEFT_OUT] * (len(part.attacked) < len(entry.attacked))
    return replace(cell, doubts=doubts_of(board, cell.results) + left_out)


def score_flags(board: Board, results: Sequence[Result]) -> tuple[str, ...]:
    """Those of a score that is shown away from a ranking, where nothing else would say that it is too short."""
    return *doubts_of(board, results), *[SHORT_RUN] * board.is_short(results)


def entry_flags(board: Board, entry: Entry) -> tuple[str, ...]:
    """Those that go with every score of an entry that is shown away from a ranking."""
    clean = entry.cell(board.clean).estimate
    return (NOT_LEARNED,) if clean and not entry.blind and fails_baselines(board, entry, clean) else ()


def is_above(score: Estimate, baseline: Estimate) -> bool:
    """Beyond noise. A few training seeds can have a wide interval, so it is enough that each of them is above."""
    seeds = score.values if score.episodes else ()
    return max(score.ends[0], min(seeds, default=-math.inf)) > baseline.ends[1]


def fails_baselines(board: Board, entry: Entry, clean: Estimate) -> bool:
    """Whether a clean interval is not above those of the agents that ignore their observations.

    A baseline from outside alters no published verdict.
    """
    for baseline in board.baselines:
        cell = baseline.cell(board.clean)
        counts = not baseline.outside or (entry.outside and not board.is_short(cell.results))
        unchecked = any(result.provenance.elsewhere for result in cell.results)
        if cell.estimate and counts and not unchecked and not is_above(clean, cell.estimate):
            return True
    return False
