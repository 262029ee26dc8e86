"""The user's modules that a component names or imports. They can be hashed before anything runs."""

import importlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.user_code import interactive, opened
from robustbench_rl.registry.user_code.modules import ModuleFile, top_level, within
from robustbench_rl.registry.user_code.outdated import require_current


@dataclass(frozen=True)
class SourceCode:
    hashes: Mapping[str, str] = field(default_factory=dict)
    """Of each module, and of what is defined in the caller's own script or notebook."""
    modules: Mapping[str, ModuleFile] = field(default_factory=dict)
    held: frozenset[str] = frozenset()
    """The modules that this process had imported already, and that an edit therefore cannot reach."""

    @cached_property
    def sha256(self) -> str | None:
        """It depends on the modules' names and contents alone. None where there is no code of the user's."""
        return sha256(json.dumps(self.hashes, sort_keys=True).encode()).hexdigest() if self.hashes else None

    @property
    def interactive(self) -> bool:
        return any(name.startswith("__main__:") for name in self.hashes)

    def is_covered_by(self, hashes: Iterable[str]) -> bool:
        """Whether each of its files is among these hashes of files."""
        return not self.interactive and {sha256(each.source).hexdigest() for each in self.modules.values()} <= {*hashes}

    def edited(self) -> Path | None:
        """A file that has changed since it was hashed, and that may have been imported after that."""
        return next((each.path for name, each in self.modules.items() if name not in self.held and each.changed), None)

    def opened(self, recorded: opened.Reads) -> dict[str, str]:
        """The hashes of the other files that it has read or run.

        Each is named as its code finds it: from the working folder, or else as `MODULE:PATH` from that module's folder.
        """
        found, sources = {}, {str(each.path): name for name, each in self.modules.items()}
        for source, name in (sources | ({"__main__": ""} if self.interactive else {})).items():
            for read, sha in opened.read_by(source, recorded).items():
                anchor = "" if read.relative else name
                if read.path not in sources:
                    found[f"{anchor}:{Path(os.path.relpath(read.path, self.folder(anchor))).as_posix()}"] = sha
        return found

    def folder(self, module: str) -> Path | None:
        path = self.modules[module].path if module in self.modules else None
        return path.parent if path else None if module else Path.cwd()


def source_code(roots: Iterable[Any], package: str | None = None) -> SourceCode:
    """From roots as `Plugin.sources` gives them, and all of `package`. It refuses code that is outdated in memory."""
    if not ((roots := [*roots]) or package):
        return SourceCode()
    importlib.invalidate_caches()
    opened.watch(installed().owner)
    walk = _Walk()
    for root in roots:
        walk.start(root)
    if package and (packages := [each for each in walk.add(package) if each.folders]):
        walk.found |= {each.name: each for each in packages[-1].descendants()}
    for module in (waiting := [*walk.found.values()]):
        known = len(walk.found)
        for name in sorted(module.imports()):
            walk.add(name)
        waiting += [*walk.found.values()][known:]
    modules = {name: module for name, module in sorted(walk.found.items()) if module.path}
    hashes = {name: module.sha256 for name, module in modules.items()} | walk.definitions
    ran = {read.path for each in modules.values() for read in opened.read_by(str(each.path), {})}  # by computed names
    loaded = ((name, vars(each).get("__file__")) for name, each in [*sys.modules.items()] if ran and each)
    computed = {name: ModuleFile(name, Path(file)) for name, file in loaded if file in ran and name not in modules}
    return SourceCode(hashes, modules, require_current(modules | computed))


class _Walk:
    def __init__(self) -> None:
        self.found: dict[str, ModuleFile] = {}
        self.definitions: dict[str, str] = {}
        self._beside: list[Path] = []
        self._scripts: list[Path] = []

    def start(self, root: Any) -> None:
        while isinstance(root, partial):
            root = root.func
        if not isinstance(root, str | Path):
            root = root if hasattr(root, "__qualname__") else type(root)
            place = root.__module__ or ""
        else:
            place = str(root) if str(root).lower().endswith(".py") else str(root).rpartition(":")[0] or str(root)
        if place == "__main__":
            hashes, modules = interactive.definitions(root)
            self.definitions |= hashes
            for name in modules:
                self.add(name)
        elif place.lower().endswith(".py"):
            if (path := Path(place).expanduser().resolve()) not in self._scripts:
                self._scripts.append(path)
                self._beside.append(path.parent)
                name = "/" * sum(each.name == path.name for each in self._scripts) + path.name  # two may have one name
                self.found[name] = ModuleFile(name, path)
        else:
            self._beside.append(Path.cwd())
            self.add(place)

    def add(self, name: str) -> list[ModuleFile]:
        """The user's modules that importing a dotted name runs, outermost first."""
        first, *words = name.split(".")
        chain, module = [], self.found.get(first) or self._top_level(first)
        while module and (not module.path or installed().owner(module.name, str(module.path)) == "user"):
            chain.append(self.found.setdefault(module.name, module))
            module = module.child(words.pop(0)) if words and words[0].isidentifier() else None
        return chain

    def _top_level(self, name: str) -> ModuleFile | None:
        module = top_level(name, self._beside)
        own = module and module.path and installed().owner(name, str(module.path)) == "user"
        for path in self._scripts if own else ():
            meant = within([path.parent], name)
            if module and meant and meant.path and meant.sha256 != module.sha256:
                raise InputError(
                    f"{path} needs {meant.path}, but the name '{name}' already stands for {module.path} here. "
                    "Rename one of them, or score them in separate commands"
                )
        return module
