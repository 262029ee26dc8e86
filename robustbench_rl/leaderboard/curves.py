"""Return against the size of an attack, as figures that any renderer can draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from robustbench_rl.estimates import UNLIMITED, Estimate, Limits
from robustbench_rl.grouping import grouped
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.entries import Entry
from robustbench_rl.leaderboard.ranking import clean_column
from robustbench_rl.registry.specs import without
from robustbench_rl.results.schema import MeasuredThreat

# Okabe and Ito's colours, less black and yellow, and Tol's: they stay apart on light and dark, and for most eyes.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6BB1", "#999933", "#888888")
DASHES = ((1, 0), (5, 3), (1.5, 2), (7, 2, 1.5, 2))
NORMS = {"linf": "ℓ∞", "l2": "ℓ₂"}


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    margin: float | None = None
    label: str = ""
    limits: Limits = UNLIMITED

    @classmethod
    def of(cls, estimate: Estimate, x: float = 0, label: str = "") -> "Point":
        return cls(x, estimate.mean, estimate.margin, label, estimate.limits)

    @property
    def ends(self) -> tuple[float, float]:
        """Of its interval, as it is shown."""
        return self.limits.clip((self.y - (self.margin or 0), self.y + (self.margin or 0)))


@dataclass(frozen=True)
class Series:
    label: str
    group: str
    """Series of one group share a colour, where there are few enough of them."""
    points: Sequence[Point]
    """Joined by a line."""
    marks: Sequence[Point] = ()
    """Drawn alone."""


@dataclass(frozen=True)
class Figure:
    title: str
    subtitle: str
    x_label: str
    y_label: str
    series: Sequence[Series] = field(default_factory=list)
    measured: bool = True
    """Whether each point is a measurement, to be marked, or the line is a function."""

    def only(self, labels: Sequence[str]) -> "Figure":
        return replace(self, series=[each for each in self.series if each.label in labels])

    def fullest(self, count: int) -> "Figure":
        """Those of its series that have the most points."""
        most = max(len(each.points) for each in self.series)
        return replace(self, series=[each for each in self.series if len(each.points) == most][:count])

    def styles(self) -> list[tuple[str, tuple[float, ...]]]:
        """Each series' colour and dashes."""
        groups = grouped(range(len(self.series)), lambda i: self.series[i].group)
        if 1 < len(groups) <= len(COLOURS) and max(map(len, groups.values())) <= len(DASHES):
            found = {i: (c, d) for c, members in enumerate(groups.values()) for d, i in enumerate(members)}
        else:
            found = {i: (i % len(COLOURS), i // len(COLOURS) % len(DASHES)) for i in range(len(self.series))}
        return [(COLOURS[found[i][0]], DASHES[found[i][1]]) for i in range(len(self.series))]


@lru_cache(maxsize=64)
def robustness(board: Board, only: frozenset[str] | None = None) -> list[Figure]:
    """A figure for each attack and threat model. Sweeps come first. `only` chooses among the columns."""
    sized = [name for name, result in board.columns.items() if result.threat.size and name == result.attack]
    sized = [name for name in sized if only is None or name in only]
    families = grouped(sized, lambda name: (without(name, "eps", "dims"), board.columns[name].threat.model))
    figures = []
    for (attack, _), columns in families.items():
        if series := list(_series(board, {*columns})):
            x_label = size_label(board.columns[columns[0]].threat)
            figures.append(Figure(attack, board.title, x_label, board.unit, series))
    return sorted(figures, key=lambda figure: (-max(len(each.points) for each in figure.series), figure.title))


def size_label(threat: MeasuredThreat) -> str:
    if threat.kind == "mask":
        return "Hidden dimensions"
    size = "Noise std" if threat.kind == "gaussian" else f"{NORMS[threat.norm or 'linf']} budget per {threat.per}"
    return size + {"raw": "", "std": ", in dataset stds", "policy-std": ", in each policy's own stds"}[threat.units]


def _series(board: Board, columns: set[str]) -> Iterator[Series]:
    clean = clean_column(board)
    for entry in sorted(board.entries, key=lambda entry: entry.label):
        if points := _points(board, entry, columns & entry.columns):
            start = _points(board, entry, {clean} if clean else set())
            yield Series(entry.label, entry.agent + entry.note, sorted(start + points, key=lambda point: point.x))


def _points(board: Board, entry: Entry, columns: set[str]) -> list[Point]:
    found = [(name, entry.cell(name).estimate) for name in columns]
    return [Point.of(e, board.columns[name].threat.size, name) for name, e in found if e]
