"""Finding a board's columns from specs as people type them. No plugin is consulted, only what results record."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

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


def choose_columns(boards: Sequence[Board], attacks: Sequence[str]) -> list[ChosenColumn]:
    """In the order asked for, without the clean score. A spec that leaves keys open takes every attack that fits it."""
    specs = [parse(text)[0] for text in attacks]
    if sum(spec.size for spec in specs) > MAX_COLUMNS:
        raise InputError(f"a table can have at most {MAX_COLUMNS} attacks. Split it up")
    chosen: list[ChosenColumn] = []
    for name, keys in ((spec.name, keys) for spec in specs for keys in spec.sweep()):
        found = {board: names for board in boards if (names := _fitting(board, name, keys))}
        if not found:
            present = {column for board in boards for column in board.columns}
            asked = spell(name, keys)
            raise InputError(
                f"no result here is under the attack '{asked}'. {hint(asked, present)} To score it, give it to run"
            )
        found = {board: names for board, names in found.items() if not board.columns[names[0]].threat.harmless}
        sizes = {each: board.columns[each].threat.size for board, names in found.items() for each in names}
        if len(sizes) > 1 and all(len(names) == 1 for names in found.values()):  # each task has a size of its own
            columns = [ChosenColumn(spell(name, keys), {board: names[0] for board, names in found.items()})]
        else:
            ordered = sorted(sizes, key=lambda each: (sizes[each], each))
            columns = [ChosenColumn(each, {board: each for board in found if each in found[board]}) for each in ordered]
        chosen += [column for column in columns if column not in chosen]
    return chosen


def _fitting(board: Board, name: str, keys: Mapping[str, str]) -> list[str]:
    """The attack with just these keys or, if there is none, those that have more."""
    fitting = {}
    for column, result in board.columns.items():
        if column == result.attack and column.partition(":")[0] == name:
            written = _written(result)
            config = result.configs.get("attack")
            values = (config if isinstance(config, dict) else {}) | written
            if all(key in values and _value(values[key]) == _value(keys[key]) for key in keys):
                fitting[column] = written.keys() <= keys.keys()
    exact = [column for column in fitting if fitting[column]]
    return exact or [column for column in fitting if column not in board.off_ladder] or [*fitting]


def _written(result: Result) -> dict[str, Any]:
    with suppress(InputError):
        return next(parse(result.attack)[0].sweep())
    return {}


def _value(value: object) -> float | str:
    """One form for 0.10, 1e-1 and 1/10, and for any letter case."""
    numerator, _, denominator = (text := str(value).lower()).partition("/")
    with suppress(ValueError, ZeroDivisionError):
        return float(numerator) / float(denominator or 1)
    return text
