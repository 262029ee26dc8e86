"""Figures through Matplotlib: a page for each in a PDF, and a grid of panels in an SVG or PNG."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from robustbench_rl.board.curves import BASELINE, SHAPES, Figure, attack_name
from robustbench_rl.errors import printable
from robustbench_rl.grouping import grouped

PANEL = (5.2, 3.6)
COLUMNS = 3
NOTE_WIDTH = 72
LINE = 0.17  # inches for each line under a panel
MARKERS = dict(zip(SHAPES, "os^DvP<>", strict=True))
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
    below = LINE * max(map(_legend_lines, figures))
    canvas = Canvas((PANEL[0] * columns, (PANEL[1] + below) * rows), layout="constrained")
    for place, figure in enumerate(figures):
        _panel(canvas.add_subplot(rows, columns, place + 1), figure)
    return canvas


def _legend_lines(figure: Figure) -> int:
    named = sum(len(_wrapped(each.legend)) for each in figure.series)
    return named + bool(figure.baseline) + len(figure.shapes()) + len(_notes(figure))


def _panel(axes: Any, figure: Figure) -> None:
    lines, shapes = [], figure.shapes()
    step = "steps-pre" if figure.bounds else None
    if figure.gap:
        axes.fill_between(*zip(*figure.gap, strict=True), color="#888888", alpha=0.2, linewidth=0)
    for series, (colour, dashes) in zip(figure.series, figure.styles(), strict=True):
        line: Any = {"color": colour, "dashes": dashes, "linewidth": 1.6}
        lines.append(Line2D([], [], **line))
        for piece in grouped(zip(series.pieces, series.points, strict=True), lambda each: each[0]).values():
            axes.plot(*zip(*((figure.place(p.x), p.y) for _, p in piece), strict=True), drawstyle=step, **line)
        dots = [(point, "o") for point in series.points if figure.measured]
        for point, marker in dots + [(mark, MARKERS[shapes[attack_name(mark)]]) for mark in series.marks]:
            look = {"marker": marker, "color": colour, "mfc": "white" if point.flags else colour}
            reach = [[abs(end - point.y)] for end in point.ends]
            axes.errorbar(figure.place(point.x), point.y, reach, markersize=4, linewidth=0.8, **look)
    labels = [each.legend for each in figure.series]
    if figure.baseline:
        lines.append(axes.axhline(figure.baseline[1], color=BASELINE[0], dashes=BASELINE[1], linewidth=1.2))
        labels.append(figure.baseline[0])
    if figure.rungs:
        axes.set_xticks(range(len(figure.rungs)), [f"{x:.3g}" for x in figure.rungs])
    elif all(point.x % 1 == 0 for series in figure.series for point in series.points):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(f"{_short(figure.title, 60)}\n{_short(figure.subtitle, 60)}", fontsize=10)
    axes.set(xlabel=figure.x_label, ylabel=figure.y_label, ylim=figure.heights())
    lines += [Line2D([], [], color="#555555", marker=MARKERS[shape], ls="", ms=4) for shape in shapes.values()]
    notes = _notes(figure)  # as lines of the legend, which the layout makes room for
    handles = [*lines, *(Line2D([], [], ls="") for _ in notes)]
    texts = [*("\n".join(_wrapped(label)) for label in (*labels, *shapes)), *notes]
    axes.legend(handles, texts, loc="upper left", bbox_to_anchor=(-0.1, -0.19), frameon=False, fontsize=8)


def _notes(figure: Figure) -> list[str]:
    doubts = [f"! {each.label}: {', '.join(each.doubts)}" for each in figure.series if each.doubts]
    hollow = any(point.flags for each in figure.series for point in (*each.points, *each.marks))
    notes = [*figure.notes, *doubts, *["A hollow point is a flagged score."] * hollow]
    return [line for note in notes for line in _wrapped(note)]


def _wrapped(words: str) -> list[str]:
    return textwrap.wrap(printable(words), NOTE_WIDTH, max_lines=4)


def _short(words: str, length: int) -> str:
    return textwrap.wrap(printable(words) or " ", length, max_lines=1, placeholder="…", drop_whitespace=False)[0]
