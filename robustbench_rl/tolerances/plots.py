"""The pictures on a stress test's page, as SVG."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator, PercentFormatter

from robustbench_rl.board.curves import COLOURS
from robustbench_rl.board.formats.plots import STYLE
from robustbench_rl.errors import printable
from robustbench_rl.tolerances.findings import Example, Measurement, StressReport, Tolerance

BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], COLOURS[-1]
SMALL = (3.3, 2.5)
MOST_SENSORS = 4


def fault(name: str, directions: Sequence[Tolerance], keep: float) -> bytes:
    first, points = directions[0], {point.size: point for each in directions for point in each.curve}
    rings = [each.score for each in directions if each.score and not each.harmless]
    x_label = first.key + f" ({first.unit})" * (first.unit not in ("", first.key))
    return _curve(name, x_label, [points[size] for size in sorted(points)], keep, rings)


def ladder(report: StressReport) -> bytes:
    point = report.breaking_point
    start = Measurement(attack="", size=0, mean=report.clean, kept=1, interval=None, ended_early=None)
    rings = [each for each in report.ladder if point and each.size == point.budget]
    return _curve("The breaking point", point.unit if point else "Budget", [start, *report.ladder], 0.5, rings)


def failure(example: Example) -> bytes:
    """The sensors that the fault changed most, and then those that it drove farthest from their clean range."""
    clean, true, delivered = map(np.array, (example.clean.true, example.faulty.true, example.faulty.delivered))
    spread = np.maximum(clean.std(0), 1e-9)
    changed, strayed = (np.abs(each).max(0) / spread for each in (delivered - true, true - clean.mean(0)))
    first = np.argsort(-changed)[: 1 if changed.any() else 0]
    shown = [*dict.fromkeys([*first, *np.argsort(-strayed)])][:MOST_SENSORS]
    steps = min(len(clean), 2 * len(true) + 10)
    with _drawing((10, 0.6 + 1.35 * len(shown))) as (canvas, file):
        panels = canvas.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for axes, sensor in zip(panels, shown, strict=True):
            axes.plot(clean[:steps, sensor], color=GREY, linewidth=1, label="With no fault")
            if changed.any():
                axes.plot(delivered[:, sensor], color=ORANGE, linewidth=0.9, label="What the victim saw")
            axes.plot(true[:, sensor], color=BLUE, linewidth=1.4, label="What happened")
            axes.plot(len(true) - 1, true[-1, sensor], "X", color=BLUE, markersize=8)
            axes.set_title(_short(example.sensors[sensor], 80), loc="left", fontsize=9)
        panels[-1].set_xlabel("Step")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return file.getvalue()


def _curve(title: str, x_label: str, points: Sequence[Measurement], line: float, rings: Sequence[Measurement]) -> bytes:
    with _drawing(SMALL) as (canvas, file):
        axes, xs = canvas.add_subplot(), [each.size for each in points]
        low, high = zip(*(each.interval or (each.kept, each.kept) for each in points), strict=True)
        axes.axhline(line, color=GREY, dashes=(4, 3), linewidth=1)
        axes.fill_between(xs, low, high, color=BLUE, alpha=0.14, linewidth=0)
        axes.plot(xs, [each.kept for each in points], "o-", color=BLUE, markersize=3.5)
        axes.plot([each.size for each in rings], [each.kept for each in rings], "o", color=ORANGE, ms=9, mfc="none")
        axes.set(xlabel=_short(x_label, 40), ylabel="Kept", ylim=(min(0, *low) - 0.03, max(1, *high) + 0.05))
        axes.set_title(_short(title, 36), fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=all(x % 1 == 0 for x in xs)))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return file.getvalue()


@contextmanager
def _drawing(size: tuple[float, float]) -> Iterator[tuple[Any, io.BytesIO]]:
    """The file is written on the way out. The same findings give the same bytes."""
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold any character
        canvas, file = Canvas(size, layout="constrained"), io.BytesIO()
        yield canvas, file
        canvas.savefig(file, format="svg", metadata={"Date": None})


def _short(words: str, length: int) -> str:
    return textwrap.wrap(printable(words) or " ", length, max_lines=1, placeholder="…")[0]
