"""The pieces that views are made of. Text from a result goes only through these, which escape it, or `st.code`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import TypeVar

import streamlit as st

from robustbench_rl.errors import printable
from robustbench_rl.grouping import grouped
from robustbench_rl.leaderboard import formats
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.curves import Figure
from robustbench_rl.leaderboard.tables import Item, Table

T = TypeVar("T")

# Greys are translucent, so that they suit the light theme and the dark one.
STYLE = """<style>
[data-testid=stMainBlockContainer] {padding: 4.5rem min(3vw, 3rem) 3rem}
[data-testid=stHeading] h3 {font-size: 1.2rem}
.rb-scroll {overflow-x: auto}
.rb {border-collapse: collapse; width: 100%; font-size: .875rem; font-variant-numeric: tabular-nums}
.rb th {font-weight: 600; vertical-align: bottom; border-bottom: 1.5px solid #8888; line-height: 1.2}
.rb th small {font-weight: 400; display: block; opacity: .75}
.rb th, .rb td {padding: .35rem .45rem; text-align: left}
.rb td {border-bottom: 1px solid #8883; overflow-wrap: break-word; max-width: 22rem}
.rb tbody tr:hover {background: #8882}
.rb .right {text-align: right} .rb td.right, .rb td.short {white-space: nowrap}
.rb .strong {font-weight: 700; background: #0072b218} .rb .gap {opacity: .7}
.rb td small {opacity: .7; font-weight: 400} .rb .doubt {color: #d55e00; font-weight: 700}
.rb-note {font-size: .85rem; opacity: .8; margin: .15rem 0; overflow-wrap: anywhere}
.rb-title {font-size: 1.6rem; font-weight: 700; line-height: 1.3; margin: 0; overflow-wrap: anywhere}
.rb-notice {border-left: 4px solid #e69f00; background: #e69f001c; padding: .6rem .9rem; overflow-wrap: anywhere}
</style>"""
SHORT = 32


def style() -> None:
    st.html(STYLE)


def title(text: str, caption: str = "") -> None:
    st.html(f'<h2 class="rb-title">{_safe(text)}</h2><p class="rb-note">{_safe(caption)}</p>')


def notes(lines: Iterable[str]) -> None:
    if html := "".join(f'<p class="rb-note">{_safe(line)}</p>' for line in lines):
        st.html(html)


def notice(text: str, items: Sequence[str] = ()) -> None:
    st.html(f'<div class="rb-notice">{_safe(text)}{"".join(f"<br>{_safe(item)}" for item in items)}</div>')


def table(shown: Table) -> None:
    right = [shown.numeric(i) for i in range(len(shown.header))]
    head = "".join(map(_heading, shown.header, right))
    body = "".join(f"<tr>{''.join(map(_cell, row, right))}</tr>" for row in shown.rows)
    st.html(
        f'<div class="rb-scroll"><table class="rb"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )
    notes(shown.notes)


def choose(label: str, options: Sequence[T], name: Callable[[T], str] = str, preferred: str | None = None) -> T:
    """A choice that the other views remember, and that a link can make: ?task=hopper-expert."""
    names, key = [printable(name(option)) for option in options], label.lower().replace(" ", "-")
    if st.query_params.get(key) in names:  # the next view's address will not have it
        st.session_state.setdefault(f"chosen {key}", st.query_params[key])
    wanted = (st.session_state.get(f"chosen {key}"), st.query_params.get(key), preferred)
    index = next((names.index(each) for each in wanted if each in names), 0)
    widget = f"{key} {hash(tuple(names))}"

    def remember() -> None:
        st.session_state[f"chosen {key}"] = st.session_state[widget]

    st.session_state[widget] = names[index]
    return options[names.index(st.selectbox(label, names, key=widget, on_change=remember))]


def choose_board(boards: Sequence[Board], more: int = 0) -> tuple[Board, list[st.delta_generator.DeltaGenerator]]:
    """The board, and `more` columns beside its choosers. At first: the user's own, or the one with most entries."""
    tasks = grouped(boards, lambda board: board.task)
    first = max(boards, key=lambda b: (b.results[-1][0] != "", b.protocol == "strict", b.variety))
    task_column, protocol_column, *rest = st.columns([3, 2, *[3] * more])
    with task_column:
        task = choose("Task", [*tasks], preferred=first.task)
    with protocol_column:
        return choose("Protocol", tasks[task], _setting, _setting(first)), rest


def downloads(name: str, tables: Callable[[], Sequence[Table]] | None = None, figure: Figure | None = None) -> None:
    """Each file is made when it is asked for."""

    def make(kind: str) -> str | bytes:
        return (
            formats.draw([figure], kind)
            if figure and kind in formats.FIGURE_FORMATS
            else formats.write(tables() if tables else [], kind)
        )

    kinds = [*(formats.TABLE_FORMATS if tables else ()), *(formats.FIGURE_FORMATS if figure else ())]
    labels = {"table": "Text", "markdown": "Markdown", "latex": "LaTeX"}
    with st.container(horizontal=True):
        for kind in kinds:
            file = f"{name}.{formats.SUFFIXES[kind]}"
            label = labels.get(kind, kind.upper())
            st.download_button(label, partial(make, kind), file, on_click="ignore", icon=":material/download:")


def _setting(board: Board) -> str:
    return board.protocol + (f" ({board.variant})" if board.variant else "")


def _safe(text: str) -> str:
    return escape(printable(text))


def _heading(text: str, right: bool) -> str:
    name, _, keys = text.partition(":")
    return f'<th class="{"right" * right}">{_safe(name)}{f"<small>{_safe(keys)}</small>" if keys else ""}</th>'


def _cell(item: Item, right: bool) -> str:
    spread = f"±{item.margin}" if item.margin else item.interval
    margin = f"<small>&thinsp;{spread}</small>" if spread else ""
    mark = f'<sup class="{"doubt" * (item.mark == "!")}">{item.mark}</sup>' if item.mark else ""
    classes = f"{item.style} {'right' if right else 'short' * (len(item.text) <= SHORT)}"
    return f'<td class="{classes}" title="{_safe(item.hint)}">{_safe(item.text)}{margin}{mark}</td>'
