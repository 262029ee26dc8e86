"""The breaking point: the smallest budget at which a victim keeps under half of its clean return."""

import math
from dataclasses import dataclass
from statistics import fmean

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry, Replicate
from robustbench_rl.board.units import mean_return
from robustbench_rl.store.limits import half, lowest_of
from robustbench_rl.store.schema import Result

BREAKING_POINT = "breaking point"
SEARCH_KEYS = ("effort", "seed")
"""With any values of these, an attack is still the task's adversary."""


@dataclass(frozen=True, kw_only=True)
class BreakingPoint:
    task: str
    agent: str
    defense: str
    protocol: str
    budget: float | None
    """The smallest at which the victim broke. None if it never did."""
    held: float
    """The largest budget below that at which it withstood the task's adversary, or 0."""
    unit: str

    @property
    def text(self) -> str:
        return f"above {self.held:.3g}" if self.budget is None else f"{self.budget:.3g}"

    @property
    def sentence(self) -> str:
        if self.budget is None:
            return f"It has not broken at {self.held:.3g}."
        return f"It breaks between {self.held:.3g} and {self.budget:.3g}."

    @property
    def interval(self) -> str:
        return "" if self.budget is None else f"({self.held:.3g}, {self.budget:.3g}]"


def meaning(example: Result) -> str:
    above = "" if lowest_of(example) is None else " above the task's lowest"
    return (
        f"The breaking point is the smallest budget tried at which over half of the clean return{above} is lost. "
        "Its interval starts at the largest budget below it that was withstood."
    )


def breaking_point(board: Board, entry: Entry) -> BreakingPoint | None:
    """None if the entry has not met the task's adversary, or has no return to lose.

    Any attack within the ladder's threat can show a break, but only the adversary can show that there is none.
    With several training seeds, their mean must break, as in the ladder's table.
    """
    cleans = [victim.scored(board.clean) for victim in entry.victims]
    own = [_adversary_runs(board, victim) for victim in entry.victims]
    if not (cleans and all(cleans) and all(own)):
        return None
    limit, threat = half(fmean(map(mean_return, cleans)), lowest_of(cleans[0][0])), own[0][0][0].threat
    if limit == -math.inf:
        return None
    curves = []
    for clean, found in zip(cleans, own, strict=True):
        others = (r for r in board.bounded.get(clean[0].victim_identity, ()) if threat.contains(r[0].threat, math.inf))
        curves.append([(runs[0].threat.size, mean_return(runs)) for runs in (clean, *found, *others)])

    def broken(budget: float) -> bool:
        return fmean(min(mean for size, mean in curve if size <= budget) for curve in curves) < limit

    budget = min((size for curve in curves for size, _ in curve if broken(size)), default=None)
    tried = set.intersection(*({runs[0].threat.size for runs in found} for found in own))
    held = max((size for size in tried if not broken(size)), default=0.0)
    if budget is None and not held:
        return None
    names = {name: entry.record[name] for name in ("task", "agent", "defense")}
    return BreakingPoint(**names, protocol=board.protocol, budget=budget, held=held, unit=threat.perturbation.label)


def _adversary_runs(board: Board, victim: Replicate) -> list[list[Result]]:
    own = (name for name in victim.runs if board.is_adversary(name, *SEARCH_KEYS))
    return [runs for name in own if (runs := victim.scored(name))]
