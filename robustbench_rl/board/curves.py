"""Return against the size of an attack, as figures that any renderer can draw."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import cycle

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Score
from robustbench_rl.board.flags import entry_flags, score_flags
from robustbench_rl.board.sweeps import sweeps
from robustbench_rl.board.units import interval_notes
from robustbench_rl.grouping import grouped
from robustbench_rl.store.schema import Result

# Okabe and Ito's colours, less black and yellow, and Tol's: they stay apart on light and dark, and for most eyes.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6BB1", "#999933", "#888888")
DASHES = ((1, 0), (5, 3), (1.5, 2), (7, 2, 1.5, 2), (11, 3), (7, 2, 1.5, 2, 1.5, 2), (1.5, 5), (3, 2, 3, 6))
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-left", "triangle-right")


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    label: str = ""
    flags: tuple[str, ...] = ()
    episodes: str = ""
    """How many stand behind it, as a number or a range."""
    text: str = ""
    """How to write `y`, where rounding to the nearest would overstate it."""
    own_size: bool = False
    """Whether its size was chosen for this entry, so that others are not expected to have it."""

    @classmethod
    def of(cls, score: Score) -> "Point":
        assert score.estimate
        y, interval, label = score.estimate.mean, score.estimate.interval, score.credited or score.name
        return cls(score.x or 0, y, interval, label, tuple(score.doubts), episode_range(score.results))

    @classmethod
    def scored(cls, board: Board, cell: Score) -> "Point":
        """A cell that is shown away from a ranking, at its attack's size."""
        point = cls.of(replace(cell, x=cell.results[0].threat.size, doubts=score_flags(board, cell.results)))
        return replace(point, own_size=cell.name in board.off_ladder)

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.y, self.y)


@dataclass(frozen=True)
class Series:
    label: str
    group: str
    """Series of one group share a colour, where there are few enough of them."""
    points: Sequence[Point]
    """Joined by a line."""
    marks: Sequence[Point] = ()
    """Drawn alone, with a shape for each attack."""
    detail: str = ""
    """For the legend, after the label."""
    flags: tuple[str, ...] = ()
    """Those of the whole entry. Each point has its own."""

    @property
    def doubts(self) -> list[str]:
        return sorted({*self.flags, *(flag for point in (*self.points, *self.marks) for flag in point.flags)})

    @property
    def legend(self) -> str:
        return self.label + " !" * bool(self.doubts) + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class Figure:
    title: str
    subtitle: str
    x_label: str
    y_label: str
    series: Sequence[Series] = field(default_factory=list)
    measured: bool = True
    """Whether each point is a measurement, to be marked, or the line is a function."""
    notes: Sequence[str] = ()
    about: Mapping[str, str] = field(default_factory=dict)
    """The board, for a spreadsheet."""
    gap: Sequence[tuple[float, float, float]] = ()
    """An area to shade, as x with the lower and the upper y."""
    bounds: bool = False
    """Whether its points are falling lower bounds, so that a line steps down at once to the next."""

    def only(self, labels: Collection[str]) -> "Figure":
        kept = [each for each in self.series if each.label in labels]
        left_out = [f"This shows {len(kept)} of {len(self.series):,} entries."] * (len(kept) < len(self.series))
        return replace(self, series=kept, notes=[*self.notes, *left_out])

    def fullest(self, count: int) -> "Figure":
        """Those of its series that have the most points."""
        most = max(len(each.points) for each in self.series)
        return self.only([each.label for each in self.series if len(each.points) == most][:count])

    def styles(self) -> list[tuple[str, tuple[float, ...]]]:
        """Each series' colour and dashes."""
        groups = grouped(range(len(self.series)), lambda i: self.series[i].group)
        if 1 < len(groups) <= len(COLOURS):
            found = {i: (c, d) for c, members in enumerate(groups.values()) for d, i in enumerate(members)}
        else:
            found = {i: (i % len(COLOURS), i // len(COLOURS)) for i in range(len(self.series))}
        return [(COLOURS[found[i][0]], DASHES[found[i][1] % len(DASHES)]) for i in range(len(self.series))]

    def shapes(self) -> dict[str, str]:
        """For each attack that has marks, whatever its keys."""
        attacks = sorted({attack_name(mark) for series in self.series for mark in series.marks})
        return dict(zip(attacks, cycle(SHAPES)))


def attack_name(point: Point) -> str:
    return point.label.partition(":")[0]


def episode_range(results: Collection[Result]) -> str:
    counts = sorted({result.episodes for result in results}) or [0]
    return f"{counts[0]:,}" + (f" to {counts[-1]:,}" if len(counts) > 1 else "")


def sample_size(results: Collection[Result], runs: int = 1) -> str:
    episodes = episode_range(results)
    return f"{runs} runs of " * (runs > 1) + f"{episodes} episode{'s' * (episodes != '1')}"


def setting(board: Board) -> dict[str, str]:
    return {
        "board": board.whole.task,
        "task": board.task,
        "protocol": board.protocol,
        "environment": board.variant or board.simulator,
    }


@lru_cache(maxsize=64)
def robustness(board: Board, only: frozenset[str] | None = None) -> list[Figure]:
    """A figure for each attack and threat model. Sweeps come first. `only` chooses among the columns."""
    current = (name for name, result in board.columns.items() if name == result.attack)
    figures = []
    for sweep, places in sweeps(board, (name for name in current if only is None or name in only)).items():
        if series := list(_series(board, places, sweep.start)):
            figures.append(
                Figure(
                    sweep.title,
                    board.title,
                    sweep.x_label,
                    board.unit,
                    series,
                    notes=interval_notes([board.example]),
                    about=setting(board),
                )
            )
    return sorted(figures, key=lambda figure: (-max(len(each.points) for each in figure.series), figure.title))


def _series(board: Board, places: Mapping[str, float], start: float | None) -> Iterator[Series]:
    for entry in sorted(board.entries, key=lambda entry: entry.label):
        if scored := {name: places[name] for name in places.keys() & entry.columns if entry.cell(name).estimate}:
            scored |= {board.clean: start} if start is not None and entry.cell(board.clean).estimate else {}
            cells = [*map(entry.cell, sorted(scored, key=lambda name: (scored[name], name)))]
            points = [replace(Point.scored(board, cell), x=scored[cell.name]) for cell in cells]
            sample = sample_size([result for cell in cells for result in cell.results], len(entry.attacked))
            yield Series(entry.label, entry.group, points, detail=sample, flags=entry_flags(board, entry))
