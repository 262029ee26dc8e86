"""Figures that any renderer can draw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, cycle

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Score
from robustbench_rl.board.flags import SHORT_RUN
from robustbench_rl.grouping import grouped
from robustbench_rl.store.schema import Result

# Okabe and Ito's colours, less black and yellow, and Tol's: they stay apart on light and dark, and for most eyes.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6BB1", "#999933", "#888888")
DASHES = ((1, 0), (5, 3), (1.5, 2), (7, 2, 1.5, 2), (11, 3), (7, 2, 1.5, 2, 1.5, 2), (1.5, 5), (3, 2, 3, 6))
BASELINE = ("#888888", (4, 3))
"""The colour and dashes of the blind baseline."""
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
    apart: bool = False
    """Whether no line may lead to it, because a budget before it was never run."""

    @classmethod
    def of(cls, score: Score) -> "Point":
        assert score.estimate
        y, interval, label = score.estimate.mean, score.estimate.interval, score.credited or score.name
        return cls(score.x or 0, y, interval, label, tuple(score.doubts), episode_range(score.results))

    @classmethod
    def scored(cls, board: Board, cell: Score) -> "Point":
        """A flagged cell that is shown away from a ranking, at its attack's size."""
        doubts = [*cell.doubts, *[SHORT_RUN] * board.is_short(cell.results)]
        point = cls.of(replace(cell, x=cell.results[0].threat.size, doubts=doubts))
        return replace(point, own_size=cell.name in board.off_ladder)

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.y, self.y)


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    """Joined by a line."""
    marks: Sequence[Point] = ()
    """Drawn alone, with a shape for each attack."""
    detail: str = ""
    """For the legend, after the label."""
    flags: tuple[str, ...] = ()
    """Those of the whole entry. Each point has its own."""
    about: Mapping[str, str] = field(default_factory=dict)
    """Its entry, for a spreadsheet."""
    group: str = ""
    """Where there are more series than colours, those of one group share one."""

    @property
    def pieces(self) -> list[int]:
        """For each point, the number of the unbroken line that it is on."""
        return [*accumulate(int(point.apart) for point in self.points)]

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
    rungs: Sequence[float] = ()
    """If there are any, every x is one of these, and they are drawn evenly spaced."""
    baseline: tuple[str, float] | None = None
    """The name and the score of the best agent that ignores its observations."""
    from_zero: bool = True

    def place(self, x: float) -> float:
        return self.rungs.index(x) if self.rungs else x

    def heights(self) -> tuple[float, float]:
        """The range to draw. It holds every score, and an interval that reaches far beyond them is cut off."""
        points = [point for series in self.series for point in (*series.points, *series.marks)]
        levels = [point.y for point in points] + [0.0] * self.from_zero + ([self.baseline[1]] if self.baseline else [])
        low, high = min(levels, default=0), max(levels, default=0)
        spare, ends = (high - low) or 1, [end for point in points for end in point.ends]
        low, high = max(min([low, *ends]), low - spare / 8), min(max([high, *ends]), high + spare / 8)
        return low - spare / 50, high + spare / 50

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
        if 1 < len(groups) <= len(COLOURS) < len(self.series):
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
        "environment": board.version or board.simulator,
    }
