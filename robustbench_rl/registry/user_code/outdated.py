"""Whether the modules in this process are the files on disk. Python imports each once, and misses later edits."""

import ast
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.registry.user_code.modules import ModuleFile
from robustbench_rl.registry.user_code.opened import RUNS, ModuleRun

_IMPORTED_AT = time.time()


def require_current(modules: Mapping[str, ModuleFile]) -> frozenset[str]:
    """Refuse modules that were edited after they were imported. Return the names of those that have been imported."""
    for module in modules.values():
        _drop_wrong_bytecode(module)
    live = {name: sys.modules.get(name) for name in modules}
    loaded = {name: modules[name] for name in live if type(getattr(live[name], "__loader__", None)) is SourceFileLoader}
    runs = {name: _last_run(module) for name, module in loaded.items()}
    taken = {name: [name] for name in loaded}  # those whose values it may have copied, however indirectly
    for reached in taken.values():
        for name in reached:
            reached += (loaded[name].imports(at_once=True) & loaded.keys()) - {*reached} - _parents(name)
    outdated = {
        name
        for name, run in runs.items()
        if run.code != loaded[name].code or any(runs[each].changed_at > run.at for each in taken[name])
    }
    if ordered := sorted((name for name in loaded if outdated & {*taken[name]}), key=lambda name: len(taken[name])):
        reloads = "; ".join(f"importlib.reload(sys.modules['{name}'])" for name in ordered)
        raise InputError(
            f"this process holds an older version of {loaded[ordered[0]].path} or of what it imports, so the score "
            f"would not be that of your files. Start it again, or run: {reloads}"
        )
    return frozenset(name for name in live if live[name])


def functions_of(value: Any) -> Iterator[FunctionType]:
    """The plain functions behind a function, a method or a property."""
    if type(value) in (staticmethod, classmethod):
        yield from functions_of(value.__func__)
    elif type(value) is property:
        yield from functions_of(value.fget)
    elif type(value) is FunctionType:
        yield value
        yield from functions_of(vars(value).get("__wrapped__"))


def _parents(name: str) -> set[str]:
    return {name.rsplit(".", count)[0] for count in range(1, name.count(".") + 1)}


def _last_run(module: ModuleFile) -> ModuleRun:
    """One that was imported before any was watched counts as its file, unless it can be seen to differ."""
    assert module.path
    if (path := str(module.path)) not in RUNS:
        differs = module.path.exists() and module.path.stat().st_ctime > _process_start() and _differs(module)
        RUNS[path] = ModuleRun(compile("'older'", path, "exec") if differs or not module.code else module.code, 0, 0)
    return RUNS[path]


def _differs(module: ModuleFile) -> bool:
    """Whether its functions or its plain constants are not the file's."""
    codes, scope = [module.code] if module.code else [], vars(sys.modules[module.name])
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    classes = [each for each in scope.values() if issubclass(type(each), type) and each.__module__ == module.name]
    members = [*scope.values(), *(member for each in classes for member in vars(each).values())]
    own = [f.__code__ for each in members for f in functions_of(each) if f.__code__.co_filename == scope["__file__"]]
    defined = {code.co_qualname for code in codes}
    if any(code not in codes for code in own if code.co_qualname in defined):
        return True
    stores = [n.id for n in ast.walk(module.tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    for line in module.tree.body:
        match line:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) if stores.count(name) == 1:
                if repr(scope.get(name)) != repr(value):
                    return True
    return False


def _drop_wrong_bytecode(module: ModuleFile) -> None:
    """Python tells a file's versions apart by their size and the second of their writing, which an edit may keep."""
    with suppress(OSError, SyntaxError, ValueError, EOFError, ImportError):
        if module.path and module.code and (cached := Path(cache_from_source(path := str(module.path)))).exists():
            at_risk = abs(time.time() - module.path.stat().st_mtime) < 1
            if at_risk or SourceFileLoader(module.name, path).get_code(module.name) != module.code:
                cached.unlink()


@cache
def _process_start() -> float:
    """Only Linux tells this to the standard library. Elsewhere, the first use of this package stands for it."""
    if sys.platform != "linux":
        return _IMPORTED_AT
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
