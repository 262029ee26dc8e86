"""Small pieces of HTML. Text from a result goes only through these, which escape it."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from robustbench_rl.board.flags import MEANINGS, RANK_RULES
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable

STYLE = Path(__file__).with_name("style.css")
SHORT = 32


def safe(text: str) -> str:
    return escape(printable(text))


def tag(name: str, text: str, kind: str = "") -> str:
    return f"""<{name}{f' class="{kind}"' * bool(kind)}>{safe(text)}</{name}>"""


def anchor(text: str, target: str, hint: str = "") -> str:
    return f'<a href="{escape(target)}" title="{safe(hint)}">{safe(text)}</a>'


def notes(lines: Iterable[str]) -> str:
    return "".join(tag("p", line, "rb-note") for line in lines)


def title(text: str, lead: str = "", caption: str = "") -> str:
    return tag("h2", text, "rb-title") + tag("p", lead, "rb-lead") + notes([caption])


def chip(flag: str, where: str = "") -> str:
    text = "! " * (flag not in RANK_RULES) + flag + where
    return f' <span class="rb-flag" title="{safe(MEANINGS.get(flag, ""))}">{safe(text)}</span>'


def number(item: Item) -> str:
    """With its interval, and any mark."""
    mark = tag("sup", item.mark, "doubt" * (item.mark == "!")) if item.mark else ""
    text = tag("b", item.text) if item.style == "best" else safe(item.text)
    return text + (f"<small>&thinsp;{safe(item.interval)}</small>" if item.interval else "") + mark


def table(shown: Table) -> str:
    shown = shown.trimmed()
    sides = [*map(shown.numeric, range(len(shown.header)))]
    head = "".join(map(_heading, shown.header, sides))
    body = "".join(f"<tr>{''.join(map(_cell, row, sides))}</tr>" for row in shown.rows)
    grid = f'<table class="rb"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="rb-scroll">{grid}</div>{notes(shown.notes)}'


def _heading(text: str, right: bool) -> str:
    name, _, keys = text.partition(":")
    return f'<th class="{"right" * right}">{safe(name)}{tag("small", keys) if keys else ""}</th>'


def _cell(item: Item, right: bool) -> str:
    classes = f"{item.style} {'right' if right else 'short' if len(item.text) <= SHORT else 'long'}"
    return f'<td class="{classes}" title="{safe(item.hint)}">{number(item)}</td>'
