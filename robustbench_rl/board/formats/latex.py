"""Booktabs tables, in a file that compiles alone and can also be `\\input` into a paper.

They are laid out for a text 5.5 inches wide. A wider table is set in smaller type, and then split between its columns.
"""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from robustbench_rl.board.tables import NAMES, Item, Table
from robustbench_rl.errors import printable

LINES = 40
MOST_FLOATS = 12  # between page breaks, because TeX can hold only so many back
WIDTH, PADDING = 397, 8  # in points: the text, and what lies between two columns
SIZES = {"small": 9.0, "footnotesize": 8.0}
SCRIPT = 7.0
WRAP, HEADING_WRAP = 24, 14  # in characters
NAMING = ("Task", "Rank", "Agent", "Defense", "Entry", "Source", "Seed", "Attack")
"""The headings of leading columns that say which row is which. Every part of a split table repeats them."""
NOTE_LENGTH = 400
CELL_LENGTH = 120
ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*-`'"},  # they would join what stands before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "–": "--",
    "…": r"\dots{}",
    "σ": r"$\sigma$",
    "ℓ": r"$\ell$",
    "₂": "$_2$",
    "∞": r"$_\infty$",
    "ε": r"$\varepsilon$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}

OPENING = r"""% Compile this alone, or \input it into a paper that loads booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\robustbenchBreak{}\def\robustbenchEnd{}
\else
  \documentclass{article}
  \usepackage[textwidth=5.5in,vmargin=2cm]{geometry}
  \usepackage{booktabs,graphicx}
  \def\robustbenchBreak{\clearpage}\def\robustbenchEnd{\end{document}}
  \begin{document}
\fi
"""


def escape(words: str, limit: int | None = None) -> str:
    """A character that TeX's own fonts lack is written as its code point."""
    words = printable(words)
    return "".join(map(_character, words if limit is None or len(words) <= limit else words[:limit] + "…"))


def _character(character: str) -> str:
    if character in ESCAPES or character.isascii():
        return ESCAPES.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"U+{ord(character):04X}"


def document(tables: Sequence[Table]) -> str:
    text, count = OPENING, 0
    for table in tables:
        text += "\\robustbenchBreak\n" * bool(count)
        for each in _floats(_narrowed(table)):
            count += 1
            text += f"\n{each}" + "\\clearpage\n" * (count % MOST_FLOATS == 0)
    return text + "\\robustbenchEnd\n"


def _narrowed(table: Table) -> Table:
    """What an entry was trained on goes under its agent, as an interval goes under its number."""
    if NAMES[2] not in table.header:
        return table
    at = table.header.index(NAMES[2])
    rows = [
        [*row[: at - 2], replace(row[at - 2], interval=row[at].text), row[at - 1], *row[at + 1 :]] for row in table.rows
    ]
    return replace(table, header=table.header[:at] + table.header[at + 1 :], rows=rows)


def _floats(table: Table) -> list[str]:
    size, parts = _layout(table)
    title, floats = escape(table.title, NOTE_LENGTH), list[str]()
    for rows in _pages(table):
        for columns in parts:
            caption = f"{title}, continued." if floats else f"{title}. {escape(table.caption, 2 * NOTE_LENGTH)}"
            notes = table.notes if columns is parts[-1] else []
            same_number = r"\addtocounter{table}{-1}" * bool(floats)
            floats.append(_float(rf"{same_number}\caption[]{{{caption}}}", size, _tabular(table, rows, columns), notes))
    return floats


def _float(caption: str, size: str, tabular: Iterator[str], notes: Sequence[str]) -> str:
    """It is scaled down only in a text that is narrower than the one that it was laid out for."""
    return "\n".join(
        [
            r"\begin{table}[!htbp]\centering",
            caption + r"\smallskip",
            rf"\sbox0{{\{size}\setlength{{\tabcolsep}}{{{PADDING // 2}pt}}%",
            *tabular,
            r"\providecommand{\resizebox}[3]{#3}",
            r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
            r"\par\smallskip\raggedright\footnotesize",
            *(escape(note, NOTE_LENGTH) + r"\par" for note in notes),
            r"\end{table}",
            "",
        ]
    )


def _layout(table: Table) -> tuple[str, list[list[int]]]:
    """The size of the type, and the columns of each part."""
    columns = range(table.sectioned, len(table.header))
    for size, points in SIZES.items():
        widths = {i: _column_width(table, i, points) for i in columns}
        if sum(widths.values()) <= WIDTH:
            return size, [[*columns]]
    naming = [*itertools.takewhile(lambda i: table.header[i] in NAMING, columns)] or [columns[0]]
    parts = [[*naming]]
    for i in columns[len(naming) :]:
        if parts[-1] != naming and sum(widths[each] for each in [*parts[-1], i]) > WIDTH:
            parts.append([*naming])
        parts[-1].append(i)
    return size, parts


def _column_width(table: Table, column: int, points: float) -> float:
    name, keys = _heading(table.header[column])
    widths = [*(_width(line, points) for line in name), *(_width(line, SCRIPT) for line in keys)]
    for item in (row[column] for row in table.rows):
        widths.append(_width(item.interval, SCRIPT))
        bold = 1.16 if item.style == "best" else 1
        widths.append(bold * max(_width(line, points) for line in _lines(item.text, WRAP)) + _width(item.mark, SCRIPT))
    return max(widths) + PADDING


def _width(text: str, points: float) -> float:
    """In points, and a little more than Computer Modern takes, which is wider than most papers' fonts."""
    ems = sum(map(_ems, text))
    return ems * points * (1.15 if points < 8 else 1.07)


def _ems(character: str) -> float:
    if not character.isascii() and character not in ESCAPES:
        return 3.9  # it may be written as a code point
    if character in " .,:;!'[]-filjI":
        return 0.33
    return 0.85 if character.isupper() or character in "mw%&#@+=±<>" else 0.5 if character.isdigit() else 0.52


def _lines(text: str, width: int) -> list[str]:
    """A spec is broken after its punctuation, and anything else between words."""
    text = printable(text)
    if len(text) <= width:
        return [text]
    text = text if len(text) <= CELL_LENGTH else text[:CELL_LENGTH] + "…"
    lines = [""]
    for piece in re.split(r"(?<=[ :+/])|(?<=,)(?!\d)", text):
        for part in textwrap.wrap(piece, width, drop_whitespace=False, break_on_hyphens=False):
            lines += [""] * (bool(lines[-1]) and len((lines[-1] + part).rstrip()) > width)
            lines[-1] += part
    return [line.strip() for line in lines]


def _heading(text: str) -> tuple[list[str], list[str]]:
    """The lines of its name and, if it is a spec, a line for each key."""
    name, _, keys = text.partition(":")
    return _lines(name, HEADING_WRAP), [line for key in keys.split(",") if key for line in _lines(key, WRAP)]


def _pages(table: Table) -> Iterator[list[list[Item]]]:
    page: list[list[Item]] = []
    used = 0
    for row in table.rows:
        height = max(len(_item(item)) for item in row[table.sectioned :])
        if page and used + height > LINES:
            yield page
            page, used = [], 0
        page.append(row)
        used += height
    yield page


def _tabular(table: Table, rows: Sequence[Sequence[Item]], columns: Sequence[int]) -> Iterator[str]:
    sides = ["r" if table.numeric(i) else "l" for i in columns]
    yield rf"\begin{{tabular}}{{{''.join(sides)}}}"
    yield r"\toprule"
    headings = [
        [*map(escape, name), *(rf"{{\scriptsize {escape(key)}}}" for key in keys)]
        for name, keys in (_heading(table.header[i]) for i in columns)
    ]
    yield from (" & ".join(line) + r" \\" for line in itertools.zip_longest(*headings, fillvalue=""))
    for title, section in itertools.groupby(rows, lambda row: row[0].text if table.sectioned else None):
        yield r"\midrule"
        for line in () if title is None else _lines(title, 3 * WRAP):
            yield rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{escape(line)}}}}} \\"
        for row in section:
            cells = (_item(row[i]) for i in columns)
            yield from (" & ".join(line) + r" \\" for line in itertools.zip_longest(*cells, fillvalue=""))
            yield r"\addlinespace[2pt]"
    yield r"\bottomrule"
    yield r"\end{tabular}}"


def _item(item: Item) -> list[str]:
    lines = [*map(escape, _lines(item.text, WRAP))]
    if item.style != "text" and item.text.startswith("-"):
        lines[0] = "$-$" + lines[0].removeprefix(ESCAPES["-"])
    if item.style == "best":
        lines = [rf"\textbf{{{line}}}" for line in lines]
    lines[-1] += rf"\textsuperscript{{{escape(item.mark)}}}" if item.mark else ""
    under = (
        escape(item.interval, CELL_LENGTH) if item.style == "text" else "$" + item.interval.replace("±", r"\pm") + "$"
    )
    return lines + [rf"{{\scriptsize {under}}}"] * bool(item.interval)
