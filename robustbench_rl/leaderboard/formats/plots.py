"""Figures through Matplotlib: a page for each in a PDF, and a grid of panels in an SVG or PNG."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from robustbench_rl.errors import printable
from robustbench_rl.leaderboard.curves import Figure

PANEL = (5.2, 4.2)
COLUMNS = 3
STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # many venues refuse Type 3
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def render(figures: Sequence[Figure], kind: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold any character
        if kind == "pdf":
            with PdfPages(file) as pages:
                for figure in figures:
                    pages.savefig(_canvas([figure]))
        else:
            _canvas(figures).savefig(file, format=kind, dpi=200 if len(figures) <= COLUMNS else 120)
    return file.getvalue()


def _canvas(figures: Sequence[Figure]) -> Canvas:
    columns, rows = min(COLUMNS, len(figures)), -(-len(figures) // COLUMNS)
    legend = 0.16 * max(len(figure.series) for figure in figures) / 2
    canvas = Canvas((PANEL[0] * columns, (PANEL[1] + legend) * rows), layout="constrained")
    for place, figure in enumerate(figures):
        _panel(canvas.add_subplot(rows, columns, place + 1), figure)
    return canvas


def _panel(axes: Any, figure: Figure) -> None:
    lines = []
    for series, (colour, dashes) in zip(figure.series, figure.styles(), strict=True):
        xs, ys = [point.x for point in series.points], [point.y for point in series.points]
        marker = "o" if figure.measured else None
        lines += axes.plot(xs, ys, color=colour, dashes=dashes, marker=marker, markersize=3.5, linewidth=1.6)
        if any(point.margin for point in series.points):
            low, high = zip(*(point.ends for point in series.points), strict=True)
            axes.fill_between(xs, low, high, color=colour, alpha=0.14, linewidth=0)
        for mark in series.marks:
            reach = [[abs(end - mark.y)] for end in mark.ends]
            axes.errorbar(mark.x, mark.y, reach, color=colour, marker="o", markersize=4, alpha=0.8, linewidth=1)
    if all(point.x % 1 == 0 for series in figure.series for point in series.points):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(f"{_short(figure.title, 60)}\n{_short(figure.subtitle, 60)}", fontsize=10)
    axes.set(xlabel=figure.x_label, ylabel=figure.y_label)
    labels = [_short(series.label, 70) for series in figure.series]
    columns = 2 if max(map(len, labels)) <= 34 else 1
    axes.legend(
        lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns, frameon=False, fontsize=8
    )


def _short(words: str, length: int) -> str:
    return textwrap.wrap(printable(words) or " ", length, max_lines=1, placeholder="…", drop_whitespace=False)[0]
