"""A record of what the user's code really opens and runs in this process, from Python's audit events."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from robustbench_rl.files import file_sha256

Owner = Literal["user", "ours", "library"]


class ModuleRun(NamedTuple):
    """The last time that a module's top level ran."""

    code: CodeType
    at: int
    changed_at: int
    """When it last ran with other code than the time before."""


RUNS: dict[str, ModuleRun] = {}
"""By file."""


class Read(NamedTuple):
    reader: str
    """The file of the code that did it, or `__main__`."""
    path: str
    relative: bool
    """Whether the code named it from the working folder."""


Reads = dict[Read, str]
"""The hash of each file, as it was then."""

_on_import: Reads = {}
_recordings: list[Sequence[Reads]] = []
_written: set[str] = set()
_owner: list[Callable[[str, str], Owner]] = []
_clock = itertools.count(1)


def watch(owner: Callable[[str, str], Owner]) -> None:
    """From now on. `owner` goes from a module's name and file to whose it is. Files that C code opens are not seen."""
    if not _owner:
        sys.addaudithook(_hook)
    _owner[:] = [lru_cache(maxsize=None)(owner)]


@contextmanager
def recording(*targets: Reads) -> Iterator[None]:
    """What is read meanwhile goes into these, unless an inner recording takes it."""
    _recordings.append(targets)
    try:
        yield
    finally:
        _recordings.pop()


def read_by(source: str, recorded: Reads) -> Reads:
    """What one module's code has read or run, in these records or as it was imported, however indirectly."""
    reads, readers, found = _on_import | recorded, [source], Reads()
    for reader in readers:
        new = {read: sha for read, sha in reads.items() if read.reader == reader and read not in found}
        found |= new
        readers += (read.path for read in new)
    return {read: sha for read, sha in found.items() if read.path not in _written}


def sha256(path: Path) -> str:
    stat = path.stat()
    return _hashed(path, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)


@lru_cache(maxsize=1024)
def _hashed(path: Path, *version: int) -> str:
    return file_sha256(path)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        with suppress(OSError, ValueError):
            _note(os.fsdecode(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)), importing=False)
    elif event == "exec" and isinstance(code := arguments[0], CodeType) and code.co_filename.endswith(".py"):
        with suppress(OSError, ValueError):
            _ran(code)


def _ran(code: CodeType) -> None:
    if _owner[0]("", path := os.path.realpath(code.co_filename)) == "library" and path not in RUNS:
        return
    now, before = next(_clock), RUNS.get(path)
    RUNS[path] = ModuleRun(code, now, 0 if before is None else before.changed_at if before.code == code else now)
    for frame in (frame for frame in _stack() if frame.f_code.co_name == "<module>"):  # they take its new values
        if importer := RUNS.get(name := os.path.realpath(frame.f_code.co_filename)):
            RUNS[name] = importer._replace(at=now)
    _note(path, False, importing=True)


def _note(path: str, writing: bool, *, importing: bool) -> None:
    """It counts if the user's code did it, and we had called that code."""
    reader, at_top, relative = None, False, not Path(path).is_absolute()
    for frame in _stack():
        name, file = frame.f_globals.get("__name__") or "", frame.f_code.co_filename
        if name.startswith("importlib._bootstrap") and not (importing or reader):
            return  # a library's own business, as it is imported
        owner = _owner[0](name, file)
        if owner == "ours":
            break
        if owner == "user":
            reader = reader or (name if name == "__main__" else os.path.realpath(file))
            at_top = at_top or frame.f_code.co_name == "<module>"
    else:
        return
    if reader and _owner[0]("", path := os.path.realpath(path)) == "user" and not path.startswith(("/proc/", "/sys/")):
        if writing:
            _written.add(path)
        elif Path(path).is_file():
            for reads in [_on_import] if importing or at_top else _recordings[-1] if _recordings else ():
                reads[Read(reader, path, relative)] = sha256(Path(path))


def _stack() -> Iterator[FrameType]:
    """From the code that raised the event, outwards."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != _hook.__name__:
        frame = frame.f_back
    while frame := frame and frame.f_back:
        yield frame
