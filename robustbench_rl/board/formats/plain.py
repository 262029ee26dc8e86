"""Aligned text, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Sequence

from rich.cells import cell_len

from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable

# Punctuation that starts Markdown, HTML or maths. The last two would make a bare address into a link, or an emoji.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#@!]|(?<=www)\.|:(?=//|[\w+-]+:)")
BOLD = "★"
_FORMULA = re.compile(r"\s*[=+\-@]")


def text(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        rows = [list(map(printable, table.header)), *([*map(_plain, row)] for row in table.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["─" * width for width in widths])
        right = [table.numeric(i) for i in range(len(widths))]
        lines = ["  ".join(map(_pad, row, widths, right)).rstrip() for row in rows]
        bold = any(item.style == "best" for row in table.rows for item in row)
        notes = [*[f"{BOLD} stands for bold."] * bold, *map(printable, table.notes)]
        blocks.append([printable(table.title), printable(table.caption), "", *lines, "", *notes])
    return "\n\n".join("\n".join(block).rstrip() for block in blocks) + "\n"


def _plain(item: Item) -> str:
    return printable(f"{BOLD} {item}" if item.style == "best" else str(item))


def _pad(cell: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(cell))
    return space + cell if right else cell + space


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        blocks += [f"### {_escape(table.title)}", _escape(table.caption), _grid(table)]
        if table.notes:
            blocks.append("\n".join(f"- {_escape(note)}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"


def _grid(table: Table) -> str:
    rule = ["---:" if table.numeric(i) else "---" for i in range(len(table.header))]
    rows = [list(map(_escape, table.header)), rule, *([_item(item) for item in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _item(item: Item) -> str:
    return f"**{_escape(str(item))}**" if item.style == "best" else _escape(str(item))


def _escape(words: str) -> str:
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return _MARKDOWN.sub(lambda found: entities.get(found[0], "\\" + found[0]), printable(words))


def spreadsheet(tables: Sequence[Table]) -> str:
    """One row for each number. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    records = [record for table in tables for record in table.records]
    file = io.StringIO()
    names = [*dict.fromkeys(name for record in records for name in record)]
    writer = csv.DictWriter(file, names, lineterminator="\n", quoting=csv.QUOTE_MINIMAL)
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in record.items()} for record in records)
    return file.getvalue()


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Some locales split at semicolons, so a formula after one is disarmed too.
    return ";".join("'" + part if _FORMULA.match(part) else part for part in printable(value).split(";"))
