"""Finding a board's columns from specs as people type them. No plugin is consulted, only what results record."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, product, repeat
from typing import NamedTuple

from robustbench_rl.board.boards import Board
from robustbench_rl.errors import InputError, hint
from robustbench_rl.registry.specs import parse, spell
from robustbench_rl.store.schema import Result

MAX_COLUMNS = 100


@dataclass(frozen=True)
class ChosenColumn:
    heading: str
    names: Mapping[Board, str]
    """What it stands for on each board that has it."""


class AttackLink(NamedTuple):
    name: str
    written: Mapping[str, str]
    """The keys in its spec."""
    values: Mapping[str, float | str]
    """Every key."""


def choose_columns(boards: Sequence[Board], attacks: Sequence[str]) -> list[ChosenColumn]:
    """In the order asked for, without the clean score. A spec that leaves keys open takes every attack that fits it."""
    chains = [parse(text, chain=True) for text in attacks]
    if sum(math.prod(spec.size for spec in specs) for specs in chains) > MAX_COLUMNS:
        raise InputError(f"a table can have at most {MAX_COLUMNS} attacks. Split it up")
    chosen: list[ChosenColumn] = []
    for parts in (
        each for specs in chains for each in product(*([(s.name, keys) for keys in s.sweep()] for s in specs))
    ):
        found = {board: names for board in boards if (names := _fitting(board, parts))}
        asked = "+".join(spell(*part) for part in parts)
        if not found:
            present = {column for board in boards for column in board.columns}
            raise InputError(
                f"no result here is under the attack '{asked}'. {hint(asked, present)} To score it, give it to run"
            )
        found = {board: names for board, names in found.items() if not board.columns[names[0]].threat.harmless}
        sizes = {each: board.columns[each].threat.size for board, names in found.items() for each in names}
        if len(sizes) > 1 and all(len(names) == 1 for names in found.values()):  # each task has a size of its own
            columns = [ChosenColumn(asked, {board: names[0] for board, names in found.items()})]
        else:
            ordered = sorted(sizes, key=lambda each: (sizes[each], each))
            columns = [ChosenColumn(each, {board: each for board in found if each in found[board]}) for each in ordered]
        chosen += [column for column in columns if column not in chosen]
    return chosen


def _fitting(board: Board, asked: Sequence[tuple[str, Mapping[str, str]]]) -> list[str]:
    """The attack with just these links and keys or, if there is none, those that have more keys."""
    fitting = {}
    for column, result in board.columns.items():
        if column == result.attack and [link.name for link in links(result)] == [name for name, _ in asked]:
            pairs = [(link, keys) for link, (_, keys) in zip(links(result), asked, strict=False)]
            if all(link.values.get(key) == _value(keys[key]) for link, keys in pairs for key in keys):
                fitting[column] = all(link.written.keys() <= keys.keys() for link, keys in pairs)
    exact = [column for column in fitting if fitting[column]]
    return exact or [column for column in fitting if column not in board.off_ladder] or [*fitting]


def links(result: Result) -> list[AttackLink]:
    """A result's attack, or each one of its chain."""
    try:
        specs = parse(result.attack, chain=True)
    except InputError:
        return [AttackLink(result.attack, {}, {})]
    configs, found = result.configs.get("attack", {}), []
    for spec, config in zip(
        specs, chain(configs if isinstance(configs, list) else [configs], repeat({})), strict=False
    ):
        written = next(spec.sweep())
        found.append(AttackLink(spec.name, written, {key: _value(v) for key, v in (config | written).items()}))
    return found


def _value(value: object) -> float | str:
    """One form for 0.10, 1e-1 and 1/10, and for any letter case."""
    numerator, _, denominator = (text := str(value).lower()).partition("/")
    with suppress(ValueError, ZeroDivisionError):
        return float(numerator) / float(denominator or 1)
    return text
