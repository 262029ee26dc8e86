"""What a track makes of an entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point, episode_range
from robustbench_rl.board.entries import Entry
from robustbench_rl.estimates import Estimate
from robustbench_rl.store.schema import Result


@dataclass(frozen=True, eq=False)
class Rung:
    """One point of an entry's curve: an attack, a budget or a radius."""

    name: str
    x: float | None = None
    """The budget or the radius. Attacks of different kinds lie on no axis."""
    estimate: Estimate | None = None
    reason: str | None = None
    """Why there is no estimate."""
    credited: str = ""
    """On a ladder, the attack that did the most harm within this budget."""
    doubts: Sequence[str] = ()
    results: Sequence[Result] = ()

    @property
    def point(self) -> Point | None:
        """Where it has a score and lies on an axis."""
        if not (self.estimate and self.x):
            return None
        point = Point.of(self.estimate, self.x, self.credited or self.name)
        return replace(point, flags=tuple(self.doubts), episodes=episode_range(self.results))


@dataclass(eq=False)
class Placing:
    entry: Entry
    curve: list[Rung]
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
    """Whether it is first, or within noise of the first."""

    @property
    def flags(self) -> list[str]:
        return self.doubts + self.rules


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
