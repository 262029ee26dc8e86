"""Reading a user's own returns: .npy, .npz, JSON, JSON Lines, or one column of a CSV or text file."""

import csv
import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from robustbench_rl.certification.episode_rows import require_whole_episodes
from robustbench_rl.errors import InputError, describe
from robustbench_rl.seeds import MAX_EPISODES

MAX_BYTES = 100_000_000
MAX_CELLS = 10 * MAX_EPISODES
MAX_KEYS = 1_000
SPARE_ROWS = 1_000  # for titles and headers

Row = tuple[int, list[str]]
Entry = tuple[str, Any]
"""Where a value stands, in words, and the value."""

# Names of the column to take, best first.
_NAMES = [
    re.compile(rf"((episode|episodic|ep|total|cumulative)[ _-]?)?{word}s?")
    for word in ("return", "reward", "(r|score)")
]
_NUMBER_LIKE = re.compile(
    r"[-+−]?[.,]?\d[\d.,'’ \xa0\u202fOoeE+-]*|[-+]?(nan|inf(inity)?)|#?n/?a|null|none|#.*[!?]", re.I
)
_SUMMARY = re.compile(r"((grand )?total|sum|mean|average|avg|median|std|stdev|min|max|count)\b.*", re.I)
_NOT_RETURNS = re.compile(r"(episode|(time)?step|seed|index|length|id)s?", re.I)
_CELL = re.compile(r"[,;:|\t\[{][ \n]*| +")
_ROW = re.compile(r"\n[^\n#\d]*+\d")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}


def read_returns(path: Path, column: str | None, low: float | None, high: float | None) -> list[float]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        if path.suffix.lower() == ".npy":
            return checked(array_entries(np.load(path, mmap_mode="r", allow_pickle=False)), low, high)
        if path.suffix.lower() == ".npz":
            return checked(_archive_entries(path, column), low, high)
        text = path.read_text(encoding="utf-8-sig")
        if _more_than(MAX_CELLS, _CELL, text):
            raise InputError(f"it holds more than the limit of {MAX_CELLS:,} values. Save the returns alone")
        is_json = path.suffix.lower() in (".json", ".jsonl") or text.lstrip()[:1] in ("[", "{")
        return checked(_json_entries(_parsed(text), column) if is_json else _text_entries(text, column), low, high)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, JSON or .npy") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON or JSON Lines: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a list of returns") from None
    except (ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {describe(error)}") from None


def array_entries(values: Any) -> list[Entry]:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size != max(array.shape, default=0):
        raise InputError(f"expected one number for each episode, not an array of {array.dtype} shaped {array.shape}")
    _require_within_limit(array.size)
    return [(f"index {i}", value) for i, value in enumerate(array.astype(float).ravel().tolist())]


def checked(entries: Sequence[Entry], low: float | None, high: float | None) -> list[float]:
    if not entries:
        raise InputError("there are no returns")
    _require_within_limit(len(entries))
    returns = []
    for place, written in entries:
        try:
            value = float(written)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{place} holds {str(written)[:40]!r}, which is not a number") from None
        if not math.isfinite(value):
            raise InputError(f"{place} holds {written}: every return must be finite, and NaN is no return")
        if low is not None and value < low:
            raise InputError(f"{place} holds {written}, which is below the floor of {low:g}")
        if high is not None and value > high:
            raise InputError(f"{place} holds {written}, which is above the maximum of {high:g}")
        returns.append(value)
    return returns


def _require_within_limit(count: int) -> None:
    if count > MAX_EPISODES:
        raise InputError(f"there are {count:,} returns, and the limit is {MAX_EPISODES:,}")


def _more_than(limit: int, pattern: re.Pattern[str], text: str) -> bool:
    """Counting first spares the time and memory that parsing would take."""
    return len(text) > limit and next(islice(pattern.finditer(text), limit, None), None) is not None


def _require_few_rows(text: str) -> None:
    if text.count("\n") > 2 * MAX_EPISODES or _more_than(MAX_EPISODES + SPARE_ROWS, _ROW, text):
        _require_within_limit(text.count("\n"))


def _named(names: Sequence[str], column: str | None) -> int | None:
    """The place of the one name that was asked for, or that says it holds returns."""
    for pattern in [re.compile(re.escape(column.strip().lower()))] if column else _NAMES:
        places = [i for i, name in enumerate(names) if pattern.fullmatch(name.strip().lower())]
        if len(places) > 1:
            raise InputError(f"it is ambiguous which of {[names[i] for i in places]} to take. Choose with --column")
        if places:
            return places[0]
    return None


def _key(keys: list[str], column: str | None) -> str:
    place = _named(keys, column) if len(keys) <= MAX_KEYS else None
    if place is None and (column or len(keys) != 1):
        raise InputError(f"it is ambiguous which of the keys {keys[:10]} holds the returns. Choose with --column")
    return keys[place or 0]


def _archive_entries(path: Path, column: str | None) -> list[Entry]:
    with zipfile.ZipFile(path) as members:
        if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
    with np.load(path, allow_pickle=False) as archive:
        if {"timesteps", "results"} <= {*archive}:
            return array_entries(_checkpoint(archive["timesteps"], archive["results"], column))
        key = _key([*archive], column)
        entries = array_entries(archive[key])
        require_whole_episodes([*archive], lambda i: np.ravel(archive[[*archive][i]]).tolist(), key, "item")
        return entries


def _checkpoint(timesteps: Any, results: Any, column: str | None) -> Any:
    """One row of what Stable-Baselines3's EvalCallback saves. Each is from other weights, so they never pool."""
    if timesteps.ndim != 1 or results.ndim != 2 or len(results) != len(timesteps) or not len(timesteps):
        raise InputError("its 'results' should hold one row of returns for each of its 'timesteps'")
    _require_within_limit(len(timesteps))
    names = [str(step) for step in timesteps.tolist()]
    if len(names) == 1 and (column or "results").lower() == "results":
        return results[0]
    if column not in names:
        shown = ", ".join(names if len(names) <= 6 else [*names[:3], "…", *names[-2:]])
        raise InputError(
            f"it holds evaluations of {len(names):,} checkpoints, at the timesteps {shown}, and a certificate is about "
            "one. Choose it with --column TIMESTEP. If these returns selected it, score it on fresh episodes instead"
        )
    return results[names.index(column)]


def _parsed(text: str) -> Any:
    """One JSON value, or a list of those that stand one on each line."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    _require_few_rows(text)
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(f"line {number} is not valid JSON: {error.msg}") from None
    return values


def _unindexed(value: Any) -> Any:
    """pandas writes a column, or a table's rows, as an object whose keys number the rows."""
    if isinstance(value, dict) and value and all(key.isdecimal() for key in value):
        return list(value.values())
    return value


def _json_entries(value: Any, column: str | None) -> list[Entry]:
    if isinstance(value, dict) and "data" in value and value.keys() & {"schema", "columns", "index"}:
        names, value = value.get("columns"), value["data"]  # pandas' orient="table" and "split"
        if isinstance(names, list) and isinstance(value, list) and all(isinstance(row, list) for row in value):
            _require_within_limit(len(value))
            value = [dict(zip(map(str, names), row, strict=False)) for row in value]
    value = _unindexed(value)
    if isinstance(value, dict):
        key = _key([*value], column)
        columns = {name: each for name in value if isinstance(each := _unindexed(value[name]), list)}
        if key not in columns:
            raise InputError("expected a list of returns, or an object that holds one")
        _require_within_limit(len(value := columns[key]))
        require_whole_episodes([*columns], [*columns.values()].__getitem__, key, "item")
    if not isinstance(value, list):
        raise InputError("expected a list of returns, or an object that holds one")
    _require_within_limit(len(value))
    if value and all(isinstance(record, dict) for record in value):
        keys = [*value[0]]
        require_whole_episodes(keys, lambda i: [record.get(keys[i]) for record in value], _key(keys, column), "item")

    def field(item: Any) -> Any:
        if isinstance(item, dict):
            return item[_key([*item], column)]
        return item[0] if isinstance(item, list) and len(item) == 1 else item

    return [(f"item {i}", field(item)) for i, item in enumerate(value, 1)]


def _text_entries(text: str, column: str | None) -> list[Entry]:
    _require_few_rows(text)
    text = re.sub(r'(?m)^""$', "NaN", text)  # how pandas writes NaN in a file of one column
    delimiter = _delimiter(text)
    rows = _rows(text, delimiter)
    by_number = int(column) - 1 if column and column.isdecimal() and int(column) else None
    header, place, rows = _split_header(rows, None if by_number is not None else column)
    if not rows:
        return []
    if column and by_number is None and place is None:
        raise InputError(f"no column is named '{column}'" + (f": the header has {header}" if header else ""))
    if len(rows) == 1 and len(rows[0][1]) > 2 and not column and len(header) < 2:  # a list on one line
        return [(f"value {i}", cell) for i, cell in enumerate(_trimmed(rows[0][1]), 1)]
    if delimiter == "," and place == 0 and len(header) == 1:  # under one heading, a comma is part of the number
        rows = [(number, [",".join(filter(None, cells))]) for number, cells in rows]
    _require_episodes(header, rows, named=place is not None)
    place = by_number if by_number is not None else place if place is not None else _only_column(header, rows)
    numbers = [number for number, _ in rows]
    require_whole_episodes(header, lambda i: [_cell(row, i) for _, row in rows], _cell(header, place), "row", numbers)
    cells = [_cell(cells, place) for _, cells in rows]
    return [(f"row {number}", cell) for (number, _), cell in zip(rows, _with_points(cells, delimiter), strict=True)]


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(i for i, cell in enumerate(cells) if cell) + 1]


def _require_episodes(header: list[str], rows: list[Row], *, named: bool) -> None:
    """Refuse what would otherwise be counted as an episode, and is not one."""
    if not header and len(rows) > 1 and rows[0][1] == ["0"] and all("." in cells[0] for _, cells in rows[1:]):
        raise InputError("it is ambiguous whether the first 0 is a return or pandas' heading. Head the column 'return'")
    for number, cells in rows:
        if label := next((cell for cell in cells if _SUMMARY.fullmatch(cell)), None):
            raise InputError(f"row {number} looks like a summary ('{label}'), not an episode. Remove it")
        if header and (named or len(header) > 1) and any(cells[len(header) :]):
            raise InputError(f"row {number} has more cells than the header. Are decimal commas left unquoted?")


def _delimiter(text: str) -> str:
    """The separator of the file's last lines, which are data whatever stands above them."""
    lines = [re.sub(r'"[^"]*"', "", line).strip(" ") for line in text[-20_000:].splitlines()]
    lines = [line for line in lines if re.search(r"\d", line)][-20:] or lines
    for mark in "\t;|,":
        if 2 * sum(mark in line for line in lines) > len(lines):
            return mark
    # A space between digits may only group thousands, as in 1 234.5.
    spaced = [line for line in lines if " " in line and not re.fullmatch(r"[-+]?\d{1,3}( \d{3})+(\.\d*)?", line)]
    return " " if 2 * len(spaced) > len(lines) else ","


def _rows(text: str, delimiter: str) -> list[Row]:
    """The rows that hold something, with their line numbers. Comments are left out, but not errors like #N/A."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    rows = []
    for cells in reader:
        _require_within_limit(len(cells) - cells.count(""))  # a list on one line
        rows.append((reader.line_num, [cell.strip().replace("−", "-") for cell in cells]))
    return [(n, cells) for n, cells in rows if any(cells) and (cells[0][:1] != "#" or _has_number(cells[:1]))]


def _has_number(cells: Sequence[str]) -> bool:
    return any(_NUMBER_LIKE.fullmatch(cell) for cell in cells)


def _split_header(rows: list[Row], column: str | None) -> tuple[list[str], int | None, list[Row]]:
    """The header, the place in it of the returns if it names them, and the rows below. Titles are dropped."""
    # pandas heads an unnamed column "0", beside its index.
    first = next((i for i, (_, cells) in enumerate(rows) if _has_number(cells) and cells != ["", "0"]), len(rows))
    for i in reversed(range(min(first + 10, len(rows)))):  # a title may hold a number, as in "Seed,3"
        cells = rows[i][1]
        if (place := _named(cells, column)) is not None and not _has_number(cells):
            if any(_named(other, column) is not None and other == cells for _, other in rows[:i]):
                raise InputError(f"row {rows[i][0]} repeats the header")
            for number, above in rows[:i]:
                if all(_has_number([cell]) for cell in above if cell):
                    raise InputError(f"row {number} holds only numbers, but stands above the header")
            return _trimmed(cells), place, rows[i + 1 :]
    return rows[first - 1][1] if first else [], None, rows[first:]


def _only_column(header: list[str], rows: list[Row]) -> int:
    """The one column of numbers, apart from any that merely counts the rows."""
    numeric = sorted({i for _, cells in rows for i, cell in enumerate(cells) if _has_number([cell])})
    if len(numeric) > 1 and len(rows) > 2:
        counts = [[str(start + i) for i in range(len(rows))] for start in (0, 1)]
        numeric = [i for i in numeric if [_cell(cells, i) for _, cells in rows] not in counts]
    if len(numeric) != 1:
        names = f" {header}" if len(header) > 1 else ", or decimal commas"
        raise InputError(
            f"it is ambiguous: there are several columns of numbers{names}. "
            "Head one 'return', or choose with --column NAME or --column NUMBER"
        )
    if _NOT_RETURNS.fullmatch(name := _cell(header, numeric[0])):
        raise InputError(f"its only column of numbers is '{name}', which does not hold returns")
    return numeric[0]


def _with_points(cells: list[str], delimiter: str) -> list[str]:
    """The column with decimal points and no grouping. One convention must explain every cell."""
    cells = [re.sub(r"(?<=\d)['’ \xa0\u202f](?=\d{3}\b)", "", cell) for cell in cells]

    def fits(decimal: str, group: str) -> bool:
        parts = [cell.partition(decimal) for cell in cells]
        return all(
            (group not in whole or _GROUPED[group].fullmatch(whole)) and not {decimal, group} & set(fraction)
            for whole, _, fraction in parts
        )

    commas = next((cell for cell in cells if "," in cell), None)
    with_point, with_comma = fits(".", ","), fits(",", ".")
    if with_point and with_comma and (commas or (delimiter == ";" and "." in "".join(cells))):
        example = commas or next(cell for cell in cells if "." in cell)
        raise InputError(f"it is ambiguous whether '{example}' has decimals or thousands. Save plain numbers")
    if commas and not (with_point or with_comma):
        raise InputError(f"it mixes decimal points with commas, as in '{commas}'")
    if with_comma and not with_point:
        return [cell.replace(".", "").replace(",", ".") for cell in cells]
    return [cell.replace(",", "") for cell in cells]
