"""The pieces that views are made of. Text from a result goes only through these, which escape it, or `st.code`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import streamlit as st

from robustbench_rl.board import formats
from robustbench_rl.board.curves import Figure
from robustbench_rl.board.tables import Table
from robustbench_rl.board.web import markup


def style() -> None:
    st.html(markup.STYLE)
    st.html(Path(__file__).with_name("style.css"))


def title(text: str, lead: str = "", caption: str = "") -> None:
    st.html(markup.title(text, lead, caption))


def lead(text: str) -> None:
    st.html(markup.tag("p", text, "rb-lead"))


def notes(lines: Iterable[str]) -> None:
    if html := markup.notes(lines):
        st.html(html)


def notice(text: str, items: Sequence[str] = (), links: Iterable[tuple[str, str]] = ()) -> None:
    lines = [markup.safe(text), *map(markup.safe, items), *(markup.anchor(*link) for link in links)]
    st.html(f'<div class="rb-notice">{"<br>".join(lines)}</div>')


def advice(text: str, command: str) -> None:
    notice(text)
    st.code(command, "bash", wrap_lines=True)


def heading(text: str) -> None:
    st.subheader(text, anchor=False)


def table(shown: Table) -> None:
    st.html(markup.table(shown))


def downloads(name: str, tables: Sequence[Table] = (), figures: Sequence[Figure] = ()) -> None:
    """Of what is on screen. Each file is made when it is asked for."""
    makers: dict[str, Callable[[], str | bytes]] = {}
    if any(each.rows for each in tables):
        makers |= {kind: partial(formats.write, tables, kind) for kind in formats.TABLE_FORMATS}
    if figures:
        makers |= {kind: partial(formats.draw, figures, kind) for kind in formats.FIGURE_FORMATS}
    labels = {"table": "Text", "markdown": "Markdown", "latex": "LaTeX"}
    with st.container(horizontal=True):
        for kind, make in makers.items():
            file, label = f"{name}.{formats.SUFFIXES[kind]}", labels.get(kind, kind.upper())
            st.download_button(label, make, file, key=file, on_click="ignore", icon=":material/download:")
