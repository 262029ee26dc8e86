"""Importing a module that the user names."""

import importlib
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from robustbench_rl.plugin import InputError, file_sha256

_RUN: dict[tuple[Path, str], ModuleType] = {}


def import_module(name: str) -> ModuleType:
    """An installed module or, as under `python -m`, one in the working folder."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def module_of(factory: str, *, afresh: bool = False) -> tuple[ModuleType, str]:
    """The module and the function's name, from `module:function` or `file.py:function`.

    A file is run once for each version of it. Run it `afresh` at the start of a request, because what it imports or
    reads may have changed.
    """
    place, _, name = factory.rpartition(":")
    if not (place and name.isidentifier()):
        raise InputError(f"factory must be module:function or file.py:function, not '{factory}'")
    if not place.lower().endswith(".py"):
        return import_module(place), name
    path = Path(place).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Give the factory's file from the working folder, or in full")
    key = path, file_sha256(path)
    if afresh or key not in _RUN:
        _RUN[key] = _run_file(*key)
    return _RUN[key], name


def _run_file(path: Path, content_hash: str) -> ModuleType:
    """As for a script, the modules beside it can be imported."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    spec = spec_from_file_location(f"{path.stem}_{content_hash[:8]}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Compiled here, because cached bytecode misses an edit that is made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
