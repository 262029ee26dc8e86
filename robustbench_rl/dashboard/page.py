"""The pieces that views are made of. Text from a result goes only through these, which escape it, or `st.code`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from pathlib import Path

import streamlit as st

from robustbench_rl.board import formats
from robustbench_rl.board.curves import Figure
from robustbench_rl.board.entries import mention
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable

SHORT = 32


def style() -> None:
    st.html(Path(__file__).with_name("style.css"))


def safe(text: str) -> str:
    return escape(printable(text))


def anchor(text: str, target: str, *, brief: bool = False) -> str:
    """`brief` cuts long specs short, and shows them whole under the pointer."""
    title = f' title="{safe(text)}"' if brief else ""
    return f'<a href="{escape(target)}"{title}>{safe(mention(text) if brief else text)}</a>'


def title(text: str, lead: str = "", caption: str = "") -> None:
    lines = f'<p class="rb-lead">{safe(lead)}</p><p class="rb-note">{safe(caption)}</p>'
    st.html(f'<h2 class="rb-title">{safe(text)}</h2>{lines}')


def lead(text: str) -> None:
    st.html(f'<p class="rb-lead">{safe(text)}</p>')


def notes(lines: Iterable[str]) -> None:
    if html := "".join(f'<p class="rb-note">{safe(line)}</p>' for line in lines):
        st.html(html)


def notice(text: str, items: Sequence[str] = (), link: tuple[str, str] | None = None) -> None:
    lines = [safe(text), *map(safe, items), *([anchor(*link)] if link else [])]
    st.html(f'<div class="rb-notice">{"<br>".join(lines)}</div>')


def advice(text: str, command: str) -> None:
    notice(text)
    st.code(command, "bash", wrap_lines=True)


def terms(meanings: Mapping[str, str]) -> None:
    heading("What the terms mean")
    lines = (f'<p class="rb-note"><b>{safe(term)}</b>: {safe(meaning)}</p>' for term, meaning in meanings.items())
    st.html(f'<div class="rb-terms">{"".join(lines)}</div>')


def heading(text: str) -> None:
    st.subheader(text, anchor=False)


def table(shown: Table) -> None:
    columns = {i: shown.numeric(i) for i in range(len(shown.header)) if any(row[i].text for row in shown.rows)}
    head = "".join(_heading(shown.header[i], right) for i, right in columns.items())
    body = "".join(f"<tr>{''.join(_cell(row[i], right) for i, right in columns.items())}</tr>" for row in shown.rows)
    st.html(
        f'<div class="rb-scroll"><table class="rb"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )
    notes(shown.notes)


def downloads(name: str, tables: Sequence[Table] = (), figure: Figure | None = None) -> None:
    """Of what is on screen. Each file is made when it is asked for."""
    makers: dict[str, Callable[[], str | bytes]] = {}
    if any(each.rows for each in tables):
        makers |= {kind: partial(formats.write, tables, kind) for kind in formats.TABLE_FORMATS}
    if figure:
        makers |= {kind: partial(formats.draw, [figure], kind) for kind in formats.FIGURE_FORMATS}
    labels = {"table": "Text", "markdown": "Markdown", "latex": "LaTeX"}
    with st.container(horizontal=True):
        for kind, make in makers.items():
            file, label = f"{name}.{formats.SUFFIXES[kind]}", labels.get(kind, kind.upper())
            st.download_button(label, make, file, key=file, on_click="ignore", icon=":material/download:")


def spread(item: Item) -> str:
    """What follows a number: its interval, and any mark."""
    mark = f'<sup class="{"doubt" * (item.mark == "!")}">{item.mark}</sup>' if item.mark else ""
    return (f"<small>&thinsp;{item.interval}</small>" if item.interval else "") + mark


def _heading(text: str, right: bool) -> str:
    name, _, keys = text.partition(":")
    return f'<th class="{"right" * right}">{safe(name)}{f"<small>{safe(keys)}</small>" if keys else ""}</th>'


def _cell(item: Item, right: bool) -> str:
    classes = f"{item.style} {'right' if right else 'short' if len(item.text) <= SHORT else 'long'}"
    return f'<td class="{classes}" title="{safe(item.hint)}">{safe(item.text)}{spread(item)}</td>'
