"""The one ranking, which `report`, the app and `run` all show: a board's entries, in order on one track."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from robustbench_rl.board.boards import Board, boards
from robustbench_rl.board.breaking import BreakingPoint
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.flags import (
    BELOW_BASELINE,
    NOT_LEARNED,
    RANK_RULES,
    SHORT_RUN,
    doubts_of,
    entry_flags,
    fails_baselines,
    is_above,
)
from robustbench_rl.board.tracks import RANKED_TRACKS, TRACKS, Placing, Track
from robustbench_rl.store.schema import Result

VARIANT = "it is a variant of another entry, and variants rank only when they are asked for"


@dataclass(frozen=True, eq=False)
class Ranking:
    board: Board
    track: Track
    placings: list[Placing]
    """The ranked, best first, and then the others. It is empty if nothing was run for this track."""
    beside: Sequence["Ranking"] = ()
    """Other tracks, whose scores are shown with this one's."""
    variants: Sequence[Placing] = ()
    """The entries that are off the board, with their scores and no rank."""

    @property
    def ranked(self) -> list[Placing]:
        return [each for each in self.placings if each.rank]

    @property
    def has_scores(self) -> bool:
        return any(each.score and not each.entry.blind for each in self.placings)

    @property
    def has_breaking_points(self) -> bool:
        return any(each.breaking for each in self.placings)

    @cached_property
    def by_entry(self) -> dict[Entry, Placing]:
        return {each.entry: each for each in (*self.placings, *self.variants)}

    @cached_property
    def baseline(self) -> Placing | None:
        """The best of the agents that ignore their observations, among those that set the bar."""
        return next((each for each in self.placings if each.entry.blind and not each.flags), None)

    @cached_property
    def usual(self) -> list[Placing]:
        """The rows to show, with the best blind agent where its score puts it. Other blind agents need a flag."""
        rows = [each for each in self.placings if not each.entry.blind or each.flags]
        if self.baseline:
            rows.insert(sum(_falling(each) < _falling(self.baseline) for each in self.ranked), self.baseline)
        return rows

    @property
    def contenders(self) -> list[Placing]:
        """The ranked entries that do better than ignoring their observations, by more than noise."""
        bar = self.baseline and self.baseline.score
        return [each for each in self.ranked if each.score and (not bar or is_above(each.score, bar))]

    @cached_property
    def searched_earlier(self) -> list[Placing]:
        """Those that have met only an earlier revision of the ladder's attack than another entry here has."""

        def revision(placing: Placing) -> int:
            runs = (run for each in placing.entry.victims for rung in self.rungs for run in each.scored(rung.name))
            return max((found for run in runs if isinstance(found := run.revisions.get("attack"), int)), default=0)

        met = {each: revision(each) for each in self.ranked if each.breaking}
        newest = max(met.values(), default=0)
        return [each for each in met if met[each] < newest]

    @cached_property
    def rungs(self) -> list[Score]:
        return max((each.curve for each in self.placings), key=len, default=[])

    @cached_property
    def unit(self) -> str:
        if not self.track.proved:
            return self.board.unit
        floors = [c.min_return for each in self.placings for victim in each.entry.victims for c in victim.certificates]
        statistic = "median" if None in floors else "mean"
        return f"Certified {statistic} {'normalised score' if self.board.references else 'return'}"

    @cached_property
    def x_label(self) -> str:
        """Empty where the curve lies on no axis."""
        if self.track.proved:
            return "ℓ₂ budget per episode"
        sized = (rung for each in self.placings for rung in each.curve if rung.x and rung.name in self.board.columns)
        return next((self.board.columns[rung.name].threat.perturbation.label for rung in sized), "")


@lru_cache(maxsize=1024)
def ranking(board: Board, name: str) -> Ranking:
    track = TRACKS[name]
    placings = [each for entry in board.entries if not entry.blind and (each := track.place(board, entry))]
    blind = [each for entry in board.baselines if (each := _baseline(board, entry))]
    _apply_rules(board, placings, [each.score.mean for each in blind if each.score and not each.flags])
    shown = {*board.lineup([each.entry for each in placings], {each.entry for each in placings if each.score})}
    variants = [replace(each, reason=VARIANT) for each in placings if each.entry not in shown]
    placings = [each for each in placings if each.entry in shown] + (blind if placings else [])
    placings.sort(key=lambda each: (bool(each.reason), _falling(each), each.entry.order))
    made = Ranking(board, track, placings, variants=variants)
    _give_ranks([each for each in placings if not each.reason], made.baseline, proved=track.proved)
    return made


@lru_cache(maxsize=256)
def default_ranking(board: Board) -> Ranking:
    """Every entry, by the first of the ranked tracks that has scores here, and with the others beside it."""
    scored = [found for name in RANKED_TRACKS if (found := ranking(board, name)).has_scores]
    lead, *beside = scored or [ranking(board, RANKED_TRACKS[0])]
    rest = [each for each in lead.placings if not each.score]
    placed = {each.entry for each in lead.placings}
    for entry in (each for each in board.lineup(board.entries) if not each.blind and each not in placed):
        reason, clean = f"it has not been run on the {lead.track.name} track", entry.cell(board.clean).estimate
        rest.append(
            Placing(entry, [], entry.training_seeds, clean=clean, rules=[*entry_flags(board, entry)], reason=reason)
        )
    rest.sort(key=lambda each: ([_falling(other.by_entry.get(each.entry)) for other in beside], each.entry.order))
    first = [each for each in lead.placings if each.score]
    if not lead.placings:
        rest += filter(None, (_baseline(board, entry) for entry in board.baselines))
    return replace(lead, placings=first + rest, beside=beside, variants=())


def breaking_points(results: Iterable[Result]) -> list[BreakingPoint]:
    placings = (each for board in boards(("", r) for r in results) for each in ranking(board, "adversary").placings)
    return [each.breaking for each in placings if each.breaking]


def _falling(placing: Placing | None) -> float:
    return -placing.score.mean if placing and placing.score else math.inf


def _baseline(board: Board, entry: Entry) -> Placing | None:
    """No attack can harm an agent that ignores its observations, so its clean score is its score on every track."""
    if not (cell := entry.cell(board.clean)).estimate:
        return None
    made = Placing(entry, [], entry.training_seeds, cell.estimate, cell.estimate, doubts_of(board, cell.results))
    made.rules = [SHORT_RUN] * board.is_short(cell.results)
    made.reason = "it ignores its observations, so it is a baseline"
    return made


def _apply_rules(board: Board, placings: Sequence[Placing], baselines: Sequence[float]) -> None:
    """Who may have a rank. Where every run is short, they rank among themselves."""
    scored = [each for each in placings if each.score]
    for each in scored:
        if any(board.is_short(rung.results) for rung in each.curve):
            each.rules.append(SHORT_RUN)
        if each.clean and fails_baselines(board, each.entry, each.clean):
            each.rules.append(NOT_LEARNED)
        elif each.score and each.score.mean < max(baselines, default=-math.inf):
            each.rules.append(BELOW_BASELINE)
    barring = [NOT_LEARNED] + [SHORT_RUN] * any(SHORT_RUN not in each.rules for each in scored)
    for each in scored:
        each.reason = next((RANK_RULES[rule] for rule in barring if rule in each.rules), None)


def _give_ranks(ranked: Sequence[Placing], baseline: Placing | None, *, proved: bool) -> None:
    """Equal scores share a rank. One seed's certified score is a bound, which has no noise of its own."""
    if not (scores := [each.score for each in ranked if each.score]):
        return
    ranks = (np.searchsorted(means := [-each.mean for each in scores], means) + 1).tolist()
    rivals = [*ranked, *filter(None, [baseline])]
    scores = [each.score for each in rivals if each.score]
    low, high = np.array([each.ends if proved else each.interval or (-math.inf, math.inf) for each in scores]).T
    close = (low[:, None] <= high) & (low <= high[:, None])
    for each, tied in zip(rivals, close[np.argmax([each.mean for each in scores])].tolist(), strict=True):
        each.best = tied
    for each, rank in zip(ranked, ranks, strict=True):
        each.rank = rank
    close = close[: len(ranks), : len(ranks)]
    np.fill_diagonal(close, False)
    rows, edges = np.nonzero(np.diff(close, axis=1, prepend=False, append=False))
    for row, start, end in zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True):
        ranked[row].peers.append((ranks[start], ranks[end - 1]))
