"""Tables and figures in each format. Whatever a name holds, it stays text."""

from collections.abc import Sequence

from robustbench_rl.board.curves import Figure
from robustbench_rl.board.formats import latex, plain
from robustbench_rl.board.tables import Table

TABLE_FORMATS = {"table": plain.text, "markdown": plain.markdown, "csv": plain.spreadsheet, "latex": latex.document}
FIGURE_FORMATS = ("pdf", "svg", "png")
SUFFIXES = {"table": "txt", "markdown": "md", "csv": "csv", "latex": "tex"} | {k: k for k in ("html", *FIGURE_FORMATS)}


def draw(figures: Sequence[Figure], kind: str) -> bytes:
    from robustbench_rl.board.formats.plots import render

    return render(figures, kind)


def write(tables: Sequence[Table], kind: str) -> str:
    return TABLE_FORMATS[kind](tables)
