"""Choices. The address is the only place that holds them, so a link, a reload and Back all bring them back.

On every run, each widget is set from the address. When the user changes one, the address is rewritten in one step.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, TypeVar
from urllib.parse import urlencode

import streamlit as st

from robustbench_rl.errors import hint, printable

T = TypeVar("T")

MAX_HINTS, MAX_QUOTE = 12, 80
YES, NO = "yes", "no"


@dataclass
class _Visit:
    """What one run of the script made of the address."""

    read: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)
    """For each key that could not be honoured, a sentence."""
    pinned: dict[str, list[str]] = field(default_factory=dict)
    """Choices that others depend on. They are written along with any change, even if they were left as they were."""


def begin() -> None:
    st.session_state.visit = _Visit()


def complaints() -> list[str]:
    """Once the view is drawn: whatever the address asked for and did not get."""
    visit = _visit()
    unused = [key for key in _asked() if key not in visit.read]
    return [*visit.refused.values(), *(f"This view has no choice called '{key[:MAX_QUOTE]}'." for key in unused)]


def asked(key: str) -> str | None:
    return values[-1] if (values := _asked().get(key)) else None


def carry(*keys: str) -> None:
    """These may stand in the address on their way to another view."""
    _visit().read.update(keys)


def link(view: str, **choices: str) -> str:
    return f"./{view}?{urlencode({key: printable(value) for key, value in choices.items()})}"


def one(
    label: str,
    key: str,
    options: Sequence[T],
    name: Callable[[T], str] = str,
    *,
    shown: Callable[[T], str] | None = None,
    usual: T | None = None,
    keeps: Collection[str] | None = None,
    resets: Collection[str] = (),
    look: Literal["list", "row"] = "list",
) -> T:
    """A change drops the choices that it `resets` or, if `keeps` is given, all but those."""
    names = [printable(name(option)) for option in options]
    titles = dict(zip(names, map(printable, map(shown or name, options)), strict=True))
    index = next((i for i, option in enumerate(options) if option == usual), 0)
    if (value := _read(key)) and (match := _match(value[-1], names)) is not None:
        index = names.index(match)
    elif value:
        _refuse(key, value[-1], f"It shows '{titles[names[index]]}'. {_hint(value[-1], names)}")
    if keeps is not None or resets:
        _visit().pinned[key] = [names[index]]
    widget, change = _bind(key, names, names[index], lambda new: [new], keeps, resets)
    if look == "row":
        st.radio(
            label,
            names,
            format_func=str.capitalize,
            key=widget,
            on_change=change,
            horizontal=True,
            label_visibility="collapsed",
        )
    else:
        st.selectbox(label, names, format_func=_told_apart(titles), key=widget, on_change=change)
    return options[index]


def several(
    label: str, key: str, options: Mapping[str, str], usual: Sequence[str] = (), resets: Collection[str] = ()
) -> list[str]:
    """The options are names for the address, each with what to show. Choosing none means all."""
    names = {printable(option): option for option in options}
    chosen = [printable(each) for each in usual]
    if values := _read(key):
        matches = {value: _match(value, names) for value in values if value}
        if missing := [value for value, match in matches.items() if match is None]:
            _refuse(key, missing[0], _hint(missing[0], names))
        found = [*dict.fromkeys(match for match in matches.values() if match is not None)]
        chosen = found if found or not missing else chosen
    widget, change = _bind(key, [*names], chosen, lambda new: new or [""] * bool(usual), None, resets)
    titles = _told_apart({name: printable(options[option]) for name, option in names.items()})
    st.multiselect(label, [*names], format_func=titles, key=widget, on_change=change, placeholder="All", wrap=True)
    return [names[each] for each in chosen] or [*options]


def switch(label: str, key: str, *, usual: bool = False) -> bool:
    chosen = usual
    if (value := _read(key)) and (match := _match(value[-1], [YES, NO])):
        chosen = match == YES
    elif value:
        _refuse(key, value[-1], f"It takes {YES} or {NO}.")
    widget, change = _bind(key, [], chosen, lambda new: [YES if new else NO])
    st.toggle(label, key=widget, on_change=change)
    return chosen


def number(label: str, key: str, usual: float) -> float:
    chosen = usual
    if value := _read(key):
        chosen = math.nan
        with suppress(ValueError):
            chosen = float(value[-1])
        if not abs(chosen) < 1e15:
            _refuse(key, value[-1], f"It takes a number, and shows {usual:g}.")
            chosen = usual
    widget, change = _bind(key, [], chosen, lambda new: [] if new is None else [f"{new:.15g}"])
    st.number_input(label, step=float(f"{abs(usual) / 10 or 1:.1g}"), format="%g", key=widget, on_change=change)
    return chosen


def span(label: str, key: str, count: int, usual: tuple[int, int]) -> tuple[int, int]:
    """A range within 0 to `count`, written as 10-50."""
    chosen = usual
    if value := _read(key):
        ends = [int(end) if end.isdecimal() and len(end) < 10 else -1 for end in value[-1].split("-")]
        if len(ends) == 2 and 0 <= ends[0] <= ends[1] <= count:
            chosen = ends[0], ends[1]
        else:
            _refuse(key, value[-1], f"It takes a range within 0-{count}.")
    widget, change = _bind(key, [str(count)], chosen, lambda new: [f"{new[0]}-{new[1]}"])
    st.slider(label, 0, count, key=widget, on_change=change)
    return chosen


def _told_apart(titles: Mapping[str, str]) -> Callable[[str], str]:
    """A widget knows an option by what it shows, so two that would look alike show their names."""
    uses = Counter(titles.values())
    return lambda name: titles[name] if uses[titles[name]] == 1 else name


def _visit() -> _Visit:
    return st.session_state.visit


def _asked() -> dict[str, list[str]]:
    return {key: st.query_params.get_all(key) for key in st.query_params}


def _read(key: str) -> list[str]:
    _visit().read.add(key)
    return _asked().get(key, [])


def _match(value: str, names: Collection[str]) -> str | None:
    """Letter case and the spaces around a name matter only where they tell two apart."""
    if value in names:
        return value
    alike = [name for name in names if name.casefold().split() == value.casefold().split()]
    return alike[0] if len(alike) == 1 else None


def _hint(value: str, names: Collection[str]) -> str:
    words = hint(value, names) if 1 < len(names) <= 100 * MAX_HINTS else ""
    return words if words.startswith("Did") or len(names) <= MAX_HINTS else ""


def _refuse(key: str, value: str, outcome: str) -> None:
    _visit().refused[key] = f"This view has nothing for {key} '{value[:MAX_QUOTE]}'. {outcome}".strip()


def _bind(
    key: str,
    names: Sequence[str],
    value: T,
    written: Callable[[T], list[str]],
    keeps: Collection[str] | None = None,
    resets: Collection[str] = (),
) -> tuple[str, Callable[[], None]]:
    """A widget's key, with its value set, and what to call when it changes."""
    widget, visit = f"{key} {hash(tuple(names))}", _visit()
    st.session_state[widget] = value

    def change() -> None:
        honoured = {k: v for k, v in _asked().items() if k in visit.read and k not in visit.refused}
        kept = {k: v for k, v in (visit.pinned | honoured).items() if k not in resets and (keeps is None or k in keeps)}
        st.query_params.from_dict({k: v for k, v in (kept | {key: written(st.session_state[widget])}).items() if v})

    return widget, change
