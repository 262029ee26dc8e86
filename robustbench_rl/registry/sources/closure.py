"""Following imports from a component's roots to all of the user's code that it can reach."""

import importlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.registry.sources import imported, interactive
from robustbench_rl.registry.sources.modules import ModuleFile, is_own, names_in, script, top_level, within


@dataclass(frozen=True)
class SourceCode:
    modules: Mapping[str, ModuleFile] = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)
    """The hashes of what is defined in the caller's own script or notebook."""
    held: frozenset[str] = frozenset()
    """The modules that this process had imported already, and that an edit therefore cannot reach."""

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: module.sha256 for name, module in self.modules.items()} | dict(self.definitions)

    @cached_property
    def sha256(self) -> str | None:
        """It depends on the modules' names and contents alone. None where there is no code of the user's."""
        return sha256(json.dumps(self.hashes, sort_keys=True).encode()).hexdigest() if self.hashes else None

    def is_covered_by(self, hashes: Iterable[str]) -> bool:
        """Whether each of its files is among these hashes of files."""
        return not self.definitions and {sha256(each.source).hexdigest() for each in self.modules.values()} <= {*hashes}

    def edited(self) -> Path | None:
        """A file that has changed since it was hashed, and that may have been imported after that."""
        return next((each.path for name, each in self.modules.items() if name not in self.held and each.changed), None)


def source_code(roots: Iterable[Any], package: str | None = None) -> SourceCode:
    """From roots as `Plugin.sources` gives them, and all of `package`. It refuses code that is outdated in memory."""
    if not ((roots := [*roots]) or package):
        return SourceCode()
    importlib.invalidate_caches()
    walk = _Walk()
    for root in roots:
        walk.start(root)
    if package:
        walk.add_package(package)
    walk.finish()
    modules = {name: module for name, module in sorted(walk.found.items()) if module.path}
    return SourceCode(modules, walk.definitions, imported.require_current(modules))


class _Walk:
    def __init__(self) -> None:
        self.found: dict[str, ModuleFile] = {}
        self.definitions: dict[str, str] = {}
        self._waiting: list[ModuleFile] = []
        self._beside: list[Path] = []
        self._scripts: list[Path] = []
        self._chains: dict[str, list[ModuleFile]] = {}

    def start(self, root: Any) -> None:
        while isinstance(root, partial):
            root = root.func
        if not isinstance(root, str | Path):
            named = root if hasattr(root, "__qualname__") else type(root)
            if named.__module__ != "__main__":
                self._add(self._chain(named.__module__ or ""))
                return
            root = named
        text = str(root)
        place = text if text.lower().endswith(".py") else text.rpartition(":")[0] or text
        if not isinstance(root, str | Path) or place == "__main__":
            hashes, modules = interactive.definitions(root)
            self.definitions |= hashes
            self._add(module for name in modules for module in self._chain(name))
        elif place.lower().endswith(".py"):
            path = Path(place).expanduser().resolve()
            self._scripts.append(path)
            self._look_in([path.parent])
            self._add([script(path)])
        else:
            self._look_in([Path.cwd()])
            self._add(self._chain(place))

    def add_package(self, name: str) -> None:
        """All of the package of this name, or of the one that holds this module."""
        self._add(chain := self._chain(name))
        if packages := [module for module in chain if module.folders]:
            self._add(packages[-1].descendants())

    def finish(self) -> None:
        while self._waiting:
            module = self._waiting.pop(0)
            if not module.path:
                continue
            says, folder = module.outline, module.path.parent
            bases = (folder, folder.parent, Path.cwd())
            self._look_in((base / each).resolve() for each in sorted(says.folders) for base in bases)
            for name in sorted(says.imports):
                self._add(chain := self._chain(name))
                if name.endswith(".*") and chain and "__all__" in chain[-1].outline.bound:
                    self._add(chain[-1].descendants())
            for text in sorted(says.references):
                self._follow(text, folder)
            for name in sorted(says.packages):
                if name:
                    self.add_package(name)
                else:
                    self._add(filter(None, (within([folder], each) for each in names_in([folder]))))

    def _follow(self, text: str, folder: Path) -> None:
        """Most strings with a dot in them are not code, so one counts only if what it names is there."""
        name, colon, _ = text.partition(":")
        if name.endswith(".py"):
            self._add(script(path) for path in (folder / name,) if "\0" not in name and path.is_file())
        elif chain := self._chain(name):
            rest = name.split(".")[len(chain) :]
            if colon:
                self._add([] if rest else chain)
            elif rest and rest[0].endswith("*") and chain[-1].folders:
                self.add_package(chain[-1].name)
            elif not rest or rest[0] in chain[-1].outline.bound:
                self._add(chain)

    def _look_in(self, folders: Iterable[Path]) -> None:
        if new := [folder for folder in folders if folder not in self._beside]:
            self._beside += new
            self._chains.clear()

    def _chain(self, name: str) -> list[ModuleFile]:
        """The user's modules that importing a dotted name runs, outermost first."""
        if name not in self._chains:
            parent, _, word = name.rpartition(".")
            chain = self._chain(parent) if parent else []
            if not parent:
                module = self._top_level(word)
            else:
                module = chain[-1].child(word) if chain and chain[-1].name == parent and word.isidentifier() else None
            self._chains[name] = [*chain, self.found.get(name, module)] if module and is_own(module) else chain
        return self._chains[name]

    def _top_level(self, name: str) -> ModuleFile | None:
        module = top_level(name, self._beside)
        for path in self._scripts if module and module.path and is_own(module) else ():
            meant = within([path.parent], name)
            if module and meant and meant.path and meant.sha256 != module.sha256:
                raise InputError(
                    f"{path} needs {meant.path}, but the name '{name}' already stands for {module.path} here. "
                    "Rename one of them, or score them in separate commands"
                )
        return module

    def _add(self, modules: Iterable[ModuleFile]) -> None:
        for module in modules:
            if module.is_script:  # two scripts may have one name
                twins = [each for each in self.found.values() if each.is_script and each.name.endswith(module.name)]
                if any(each.path == module.path for each in twins):
                    continue
                module = ModuleFile("/" * len(twins) + module.name, module.path)
            if module.name not in self.found and (module.is_script or is_own(module)):
                self.found[module.name] = module
                self._waiting.append(module)
