"""Booktabs tables, in a file that compiles alone and can also be `\\input` into a paper."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from robustbench_rl.errors import printable
from robustbench_rl.leaderboard.tables import Item, Table

ROWS = 40
NOTE_LENGTH = 400
CELL_LENGTH = 120  # TeX refuses a box that is much wider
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
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}

OPENING = r"""% Compile this alone, or \input it into a paper that loads booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\robustbenchBreak{}\def\robustbenchEnd{}
\else
  \documentclass{article}
  \usepackage[margin=1.5cm]{geometry}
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
    floats = [_float(table, first) for table in tables for first in range(0, len(table.rows), ROWS)]
    return OPENING + "\n" + "\\robustbenchBreak\n\n".join(floats) + "\\robustbenchEnd\n"


def _float(table: Table, first: int) -> str:
    """It is scaled down only if it is wider than the text."""
    columns = range(table.sectioned, len(table.header))
    alignment = "".join("r" if table.numeric(i) else "l" for i in columns)
    caption = f"{escape(table.title, NOTE_LENGTH)}. {escape(table.caption, 2 * NOTE_LENGTH)}"
    return "\n".join(
        [
            r"\begin{table}[htbp]\centering",
            rf"\caption[]{{{caption}{' Continued.' if first else ''}}}" + r"\smallskip" * table.stacked,
            rf"\sbox0{{\small\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *_header(table.header[columns.start :], table.stacked),
            *_body(table.rows[first : first + ROWS], table.sectioned),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
            r"\par\smallskip\raggedright\footnotesize",
            *(escape(note, NOTE_LENGTH) + r"\par" for note in table.notes),
            r"\end{table}",
            "",
        ]
    )


def _header(names: Sequence[str], stacked: bool) -> Iterator[str]:
    """Stacked, each key of a spec has a line of its own, which keeps the columns narrow."""
    lines = [name.replace(":", ",", 1).split(",") if stacked else [name] for name in names]
    for depth, line in enumerate(itertools.zip_longest(*lines, fillvalue="")):
        words = (escape(each, CELL_LENGTH) for each in line)
        yield " & ".join(rf"{{\scriptsize {each}}}" if depth and each else each for each in words) + r" \\"


def _body(rows: Sequence[Sequence[Item]], sectioned: bool) -> Iterator[str]:
    for title, section in itertools.groupby(rows, lambda row: row[0].text if sectioned else None):
        yield r"\midrule"
        if title is not None:
            yield rf"\multicolumn{{{len(rows[0]) - 1}}}{{l}}{{\textit{{{escape(title, CELL_LENGTH)}}}}} \\"
        yield from (" & ".join(map(_item, row[sectioned:])) + r" \\" for row in section)


def _item(item: Item) -> str:
    text = (
        item.text.replace("-", "$-$")
        if item.style != "text" and "-" in item.text[:1]
        else escape(item.text, CELL_LENGTH)
    )
    text = rf"\textbf{{{text}}}" if item.style in ("strong", "best") else text
    margin = rf"{{\scriptsize\,$\pm${item.margin}}}" if item.margin else ""
    interval = rf"{{\scriptsize\,${item.interval}$}}" if item.interval else ""
    return text + margin + interval + (rf"\textsuperscript{{{escape(item.mark)}}}" if item.mark else "")
