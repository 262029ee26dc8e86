"""Reading a table of sensors and their sizes, as a spreadsheet saves it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from robustbench_rl.errors import InputError
from robustbench_rl.plugin.task import Task

MAX_BYTES = 1_000_000
FORM = "Give each sensor a row, under the headings sensor and size"

Row = tuple[str, Sequence[str]]
"""Where it stands, in words, and its cells."""

_NUMBER = re.compile(r"(?:±|\+/?-)? ?([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SIZE_HEADINGS = [re.compile(rf"\b({words})s?\b", re.I) for words in ("size|scale", "tolerance|error|accuracy|eps")]
_INDEX_HEADING = re.compile(r"sensor|index|name|dim(ension)?", re.I)
# A data sheet's usual units that a simulator seldom has. Sizes are never converted.
_SHOP_UNITS = re.compile(r"(?<![a-z])(deg(ree)?s?|°|mrad|[mck]m|in(ch(es)?)?$|ft|rpm|%)(?![a-z])", re.I)


def read_scale(path: Path, task: Task, wanted: Sequence[int]) -> list[float]:
    """A size for each of the task's sensors. The file must give those that are `wanted`, and the others are 0."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES:,} bytes" if path.is_file() else "there is no such file")
        data = path.read_bytes()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError("it is a workbook. Save the sheet as CSV")
        sizes = _sizes(_table(data.decode(json.detect_encoding(data), "replace"), task), task)
        if missing := [task.sensor_names[place] for place in wanted if place not in sizes]:
            advice = "Give a sensor the size 0 to spare it, or choose some with sensors="
            raise InputError(f"it has no size for {', '.join(missing[:12])}{' …' * (len(missing) > 12)}. {advice}")
    except (OSError, InputError, csv.Error) as error:
        raise InputError(f"the scale file {path} does not fit: {getattr(error, 'strerror', error)}") from None
    return [sizes[place] if place in wanted else 0.0 for place in range(len(task.sensor_names))]


def _table(text: str, task: Task) -> list[Row]:
    """The rows that hold something, by the separator and the way round that put the most sensors in one column."""
    tables: list[list[Row]] = []
    for mark in "\t;,| ":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=mark, skipinitialspace=True)
        rows = [(f"line {reader.line_num}", [cell.strip().replace("−", "-") for cell in cells]) for cells in reader]
        tables.append([(where, cells) for where, cells in rows if any(cells)])
    for table in [*tables]:
        columns = enumerate(zip_longest(*(cells for _, cells in table), fillvalue=""), 1)
        tables.append([(f"column {number}", cells) for number, cells in columns if any(cells)])
    return max(tables, key=lambda table: _names_column(table, task)[0])


def _names_column(rows: list[Row], task: Task) -> tuple[tuple[int, int], int]:
    """How many sensors the best column has by name and by index, and its place. A sensor's row has a number too."""
    found = {
        (place, cell)
        for _, cells in rows
        for place, cell in enumerate(cells)
        if task.sensors_named(cell, strict=False) and any(map(_NUMBER.fullmatch, (*cells[:place], *cells[place + 1 :])))
    }
    names, indices = (Counter(place for place, cell in found if cell.isdecimal() == by) for by in (False, True))
    if names:
        return (max(names.values()), 0), max(sorted(names), key=names.__getitem__)
    headed = [place for _, cells in rows for place in indices if _INDEX_HEADING.fullmatch(_cell(cells, place))]
    place = (headed or sorted(indices) or [0])[0]
    return (0, indices[place]), place


def _sizes(rows: list[Row], task: Task) -> dict[int, float]:
    counts, named = _names_column(rows, task)
    if not any(counts):
        raise InputError(f"it names no sensor beside a size. {FORM}. The task has {', '.join(task.sensor_names[:30])}")
    first = next(i for i, (_, cells) in enumerate(rows) if task.sensors_named(_cell(cells, named), strict=False))
    start = next((i + 1 for i in reversed(range(first)) if not any(map(_NUMBER.fullmatch, rows[i][1]))), 0)
    header = rows[start - 1][1] if start and sum(map(bool, rows[start - 1][1])) > 1 else ()
    rows = [
        (where, cells)
        for where, cells in rows[start:]
        if task.sensors_named(_cell(cells, named), strict=False) or any(map(_NUMBER.fullmatch, cells))
    ]
    sized, sizes = _size_column(header, rows, named), dict[int, float]()
    commas = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in (_cell(cells, sized) for _, cells in rows))
    units = [place for place, heading in enumerate(header) if re.fullmatch("units?", heading, re.I)]
    for where, cells in rows:
        try:
            if header and any(cells[len(header) :]):
                raise InputError("it has more cells than the header. Are decimal commas left unquoted?")
            for place in task.sensors_named(_cell(cells, named)):
                name = task.sensor_names[place]
                if place in sizes:
                    raise InputError(f"{name} has a size already")
                _require_unit(name, [_cell(header, sized), *(_cell(cells, each) for each in units)], task)
                sizes[place] = _size(_cell(cells, sized), commas)
        except InputError as error:
            raise InputError(f"in {where}, {error}") from None
    return sizes


def _size_column(header: Sequence[str], rows: list[Row], named: int) -> int:
    for pattern in _SIZE_HEADINGS:
        places = [i for i, heading in enumerate(header) if i != named and pattern.search(heading.replace("_", " "))]
        if len(places) == 1:
            return places[0]
    numeric = {i for _, cells in rows for i, cell in enumerate(cells) if i != named and _NUMBER.fullmatch(cell)}
    counting = [{str(start + i) for i in range(len(rows))} for start in (0, 1)]
    others = [i for i in numeric if {_cell(cells, i) for _, cells in rows} not in counting]
    if len(others or numeric) != 1:
        raise InputError(f"it has several columns of numbers, or unquoted decimal commas. {FORM}")
    return min(others or numeric)


def _size(cell: str, decimal_commas: bool) -> float:
    if not (number := _NUMBER.fullmatch(cell)) or not 0 <= (size := float(number[1].replace(",", "."))) <= 1e30:
        raise InputError(f"the size must be a plain number that is 0 or more, not {cell[:40]!r}")
    if _THOUSANDS.fullmatch(cell) and not decimal_commas:
        raise InputError(f"it is ambiguous whether {cell} has decimals or thousands. Write it without the comma")
    return size + 0.0


def _require_unit(name: str, written: Sequence[str], task: Task) -> None:
    own = task.sensors.get(name, "")
    for unit in filter(None, map(_SHOP_UNITS.search, written)):
        if own and not _SHOP_UNITS.search(own):
            raise InputError(f"the size is in {unit[0]}, and the task observes {name} in {own}. Convert it")


def _cell(cells: Sequence[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""
