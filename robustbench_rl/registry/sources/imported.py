"""Whether the modules in this process are the files on disk. Python imports each once, and misses later edits."""

import marshal
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from robustbench_rl.errors import InputError
from robustbench_rl.registry.sources.modules import ModuleFile

_IMPORTED_AT = time.time()


class _Sighting(NamedTuple):
    spec: object
    """Reloading a module gives it a new one."""
    hashes: dict[str, str] | None
    """Of its file, and of those from which it took something as it was imported. None if it was outdated even then."""


_FIRST_SEEN: dict[str, _Sighting] = {}


def require_current(modules: Mapping[str, ModuleFile]) -> frozenset[str]:
    """Refuse modules that were edited after they were imported. Return the names of those that have been imported."""
    loaded = {name: module for name, module in modules.items() if name in sys.modules}
    wrong_bytecode = {name for name, module in modules.items() if not module.is_script and _mend_bytecode(module)}
    outdated, taken = [], {name: _taken_from(module, loaded) for name, module in loaded.items()}
    for name, module in loaded.items():
        spec, hashes = getattr(sys.modules[name], "__spec__", None), {each: loaded[each].sha256 for each in taken[name]}
        if name not in _FIRST_SEEN or _FIRST_SEEN[name].spec is not spec:
            differs = name in wrong_bytecode or _differs(module) or _holds_old(module, loaded)
            _FIRST_SEEN[name] = _Sighting(spec, None if differs else hashes)
        if (then := _FIRST_SEEN[name].hashes) is None or any(
            then.get(each, now) != now for each, now in hashes.items()
        ):
            outdated.append(name)
    if outdated:
        ordered = sorted((name for name in loaded if taken[name] & {*outdated}), key=lambda name: len(taken[name]))
        reloads = "; ".join(f"importlib.reload(sys.modules['{name}'])" for name in ordered)
        raise InputError(
            f"this process holds an older version of {loaded[ordered[0]].path} or of what it imports, so the score "
            f"would not be that of your files. Start it again, or run: {reloads}"
        )
    return frozenset(loaded)


def functions_of(value: Any) -> Iterator[FunctionType]:
    """The plain functions behind a function, a method or a property."""
    if type(value) in (staticmethod, classmethod):
        yield from functions_of(value.__func__)
    elif type(value) is property:
        yield from functions_of(value.fget)
    elif type(value) is FunctionType:
        yield value
        yield from functions_of(vars(value).get("__wrapped__"))


def _taken_from(start: ModuleFile, loaded: Mapping[str, ModuleFile]) -> set[str]:
    """The module, and those whose values it may have copied as it was imported, however indirectly."""
    reached = [start.name]
    for says in (loaded[name].outline for name in reached):
        for alias, meaning in says.aliases.items():
            name = meaning if meaning in loaded else meaning.rpartition(".")[0]
            if name in loaded and name not in reached and (name != meaning or alias in says.used_on_import):
                reached.append(name)
    return set(reached)


def _differs(module: ModuleFile) -> bool:
    """For a module that may have been imported at any time: whether its functions or constants are not the file's."""
    live = sys.modules[module.name]
    if not (_is_recent(module) and type(getattr(live, "__loader__", None)) is SourceFileLoader):
        return False
    if (compiled := _compiled(module)) is None:
        return True
    codes = [compiled]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    scope = vars(live)
    classes = [each for each in scope.values() if issubclass(type(each), type) and each.__module__ == module.name]
    members = [*scope.values(), *(member for each in classes for member in vars(each).values())]
    own = [f.__code__ for each in members for f in functions_of(each) if f.__code__.co_filename == live.__file__]
    # Reloading leaves behind whatever the file no longer defines.
    defined = {code.co_qualname for code in codes}
    if any(code not in codes for code in own if code.co_qualname in defined):
        return True
    return any(name not in scope or repr(scope[name]) != repr(x) for name, x in module.outline.literals.items())


def _holds_old(module: ModuleFile, loaded: Mapping[str, ModuleFile]) -> bool:
    """Whether it took a definition or a constant from a module that was reloaded afterwards."""
    scope = vars(sys.modules[module.name])
    for alias, meaning in module.outline.aliases.items():
        name, _, word = meaning.rpartition(".")
        if name in loaded and _is_recent(loaded[name]) and alias in scope and module.outline.bound[alias] == 1:
            now, says = vars(sys.modules[name]).get(word), loaded[name].outline
            if word in says.literals and repr(now) != repr(scope[alias]):
                return True
            if isinstance(now, type | FunctionType) and says.bound[word] == 1 and now is not scope[alias]:
                return True
    return False


def _mend_bytecode(module: ModuleFile) -> bool:
    """Whether the cached bytecode shows that an import before now gave other code than the file's.

    Python tells versions of a file apart by their size and the second of their writing. So bytecode is removed if it
    passes that test wrongly, or if another edit within this second could make it do so.
    """
    if not (module.path and module.is_python):
        return False
    with suppress(OSError, ValueError, EOFError):
        path, source = Path(cache_from_source(str(module.path))), module.path.stat()
        content, behind = path.read_bytes(), path.stat().st_mtime_ns <= source.st_ctime_ns
        if content[:8] != MAGIC_NUMBER + bytes(4):
            return False
        stamp = b"".join((int(each) % 2**32).to_bytes(4, "little") for each in (source.st_mtime, source.st_size))
        if content[8:16] != stamp:  # an import since the edit would have written it again
            return _is_recent(module) and not sys.dont_write_bytecode and os.access(path.parent, os.W_OK)
        wrong = behind and marshal.loads(content[16:]) != _compiled(module)
        if wrong or abs(time.time() - source.st_mtime) < 1:
            with suppress(OSError):
                path.unlink()
        return wrong
    return False


def _compiled(module: ModuleFile) -> CodeType | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return compile(module.source, str(module.path), "exec", dont_inherit=True)
    return None


def _is_recent(module: ModuleFile) -> bool:
    """Whether its file was written during this process's life."""
    return module.path is not None and module.path.exists() and module.path.stat().st_ctime > _process_start()


@cache
def _process_start() -> float:
    """Only Linux tells this to the standard library. Elsewhere, the first use of this package stands for it."""
    if sys.platform != "linux":
        return _IMPORTED_AT
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
