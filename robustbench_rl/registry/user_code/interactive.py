"""Code that is defined in the caller's own script or notebook. It is hashed as it is in memory."""

import dis
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

from robustbench_rl.registry.user_code.outdated import functions_of


def definitions(root: Any) -> tuple[dict[str, str], set[str]]:
    """The hashes of a class, a function or `"__main__:name"` and of all that it uses there; and the modules it uses."""
    scope = vars(sys.modules["__main__"])
    if isinstance(root, str):
        root = scope.get(root.partition(":")[2].partition(".")[0])
    parts: list[Any] = []
    modules: set[str] = set()
    seen: set[int] = set()

    def plain(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, type | FunctionType):
            visit(value)
            return value.__qualname__
        return value.tolist() if hasattr(value, "tolist") else type(value).__qualname__

    def visit(value: Any) -> None:
        if isinstance(value, ModuleType):
            modules.add(value.__name__)
        elif not isinstance(value, type | FunctionType):
            with suppress(ValueError):  # it contains itself
                parts.append(json.dumps(value, skipkeys=True, default=plain))
            if type(value).__module__ != "builtins":
                visit(type(value))
        elif value.__module__ != "__main__":
            modules.add(value.__module__ or "")
        elif id(value) not in seen:
            seen.add(id(value))
            for each in _uses(value, scope, modules):
                visit(each)

    visit(root)
    return {f"__main__:{getattr(root, '__qualname__', '')}": sha256(repr(parts).encode()).hexdigest()}, modules


def _uses(value: type | FunctionType, scope: dict[str, Any], modules: set[str]) -> Iterator[Any]:
    if isinstance(value, type):
        yield from value.__bases__
        for name, member in vars(value).items():
            if not name.startswith(("__", "_abc_", "_is_")) or callable(member):
                yield from (name, *([*functions_of(member)] or [member]))
        return
    yield from (*(value.__defaults__ or ()), value.__kwdefaults__)
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents
    waiting = [value.__code__]
    for code in waiting:
        waiting += [each for each in code.co_consts if isinstance(each, CodeType)]
        yield [code.co_code.hex(), code.co_names, [each for each in code.co_consts if not isinstance(each, CodeType)]]
        yield from (scope[name] for name in code.co_names if name in scope)
        modules.update(step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
