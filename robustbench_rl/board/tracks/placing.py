"""What a track makes of an entry."""

from collections.abc import Callable
from dataclasses import dataclass, field

from robustbench_rl.board.boards import Board
from robustbench_rl.board.breaking import BreakingPoint
from robustbench_rl.board.curves import Point
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.titles import rounded
from robustbench_rl.estimates import Estimate

MOST_NAMED = 2


@dataclass(eq=False)
class Placing:
    entry: Entry
    curve: list[Score]
    seeds: int
    """How many training seeds the score is over."""
    score: Estimate | None = None
    clean: Estimate | None = None
    doubts: list[str] = field(default_factory=list)
    """Why to doubt the score."""
    rules: list[str] = field(default_factory=list)
    """The rules on who may have a rank that it falls foul of."""
    rank: int | None = None
    reason: str | None = None
    """Why there is no rank."""
    peers: list[tuple[int, int]] = field(default_factory=list)
    """Runs of ranks whose score is within noise of this one's."""
    best: bool = False
    """Whether its score is the best, or within noise of the best. A blind baseline may have that."""
    breaking: BreakingPoint | None = None
    """Only on a ladder."""

    @property
    def flags(self) -> list[str]:
        return self.doubts + self.rules

    def ties_with(self, other: "Placing") -> bool:
        return other is not self and any(low <= (other.rank or 0) <= high for low, high in self.peers)

    def where(self, flag: str) -> str:
        """The cells that raised a flag, unless all of them did."""
        raised = [rounded(rung.name) for rung in self.curve if flag in rung.doubts]
        named = " and ".join(raised) if len(raised) <= MOST_NAMED else f"{len(raised)} of its attacks"
        return f" under {named}" if 0 < len(raised) < len(self.curve) else ""

    @property
    def points(self) -> list[Point]:
        """Where its curve has a score and lies on an axis."""
        return [Point.of(rung) for rung in self.curve if rung.estimate and rung.x]


@dataclass(frozen=True)
class Track:
    name: str
    question: str
    method: str
    """What its score is, as a sentence."""
    place: Callable[[Board, Entry], Placing | None]
    """An entry that sees its observations, with no rank yet. None if nothing of this track was run for it."""
    proved: bool = False
    """Whether its scores are lower bounds, which are never rounded up."""
