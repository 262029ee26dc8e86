"""Where a module's file is, and whether it is the user's own."""

import csv
import json
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.sources.outline import Outline, outline

_SITES = {"site-packages", "dist-packages"}
_VERSIONED = {"torch", "numpy", "scipy"}  # too large to read, even where they were built from a folder


@dataclass(frozen=True)
class ModuleFile:
    """A module as it is on disk. Its file is read once."""

    name: str
    path: Path | None
    """None for a package that has no `__init__.py`."""
    folders: tuple[Path, ...] = ()
    """For a package: where its modules are."""

    @property
    def package(self) -> str:
        return self.name if self.folders else "" if self.is_script else self.name.rpartition(".")[0]

    @property
    def is_script(self) -> bool:
        """Whether it is run by its path, and not imported."""
        return self.name.startswith("/")

    @property
    def is_python(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".py"

    @cached_property
    def source(self) -> bytes:
        with suppress(OSError):  # whatever imports it names the fault
            return self.path.read_bytes() if self.path else b""
        return b""

    @cached_property
    def sha256(self) -> str:
        """The same for any line endings."""
        return sha256(b"\n".join(self.source.splitlines()) if self.is_python else self.source).hexdigest()

    @cached_property
    def outline(self) -> Outline:
        return outline(self.source, self.name, self.package) if self.is_python else Outline()

    @property
    def changed(self) -> bool:
        return self.sha256 != ModuleFile(self.name, self.path).sha256

    def child(self, word: str) -> "ModuleFile | None":
        return within(self.folders, f"{self.name}.{word}")

    def descendants(self) -> Iterator["ModuleFile"]:
        """Every module of a package, but for its tests."""
        for child in filter(None, map(self.child, names_in(self.folders))):
            yield child
            if not any(folder.is_symlink() for folder in child.folders):
                yield from child.descendants()


def script(path: Path) -> ModuleFile:
    return ModuleFile(f"/{path.name}", path.resolve())


def names_in(folders: Iterable[Path]) -> list[str]:
    names = {path.name.partition(".")[0] for folder in folders for path in folder.glob("*")}
    tests = {name for name in names if name in ("tests", "conftest") or name.startswith("test_")}
    return sorted(name for name in names - tests - {"__init__", "__pycache__"} if name.isidentifier())


def within(folders: Iterable[Path], name: str) -> ModuleFile | None:
    word, bare = name.rpartition(".")[2], []
    for folder in folders:
        if (folder / word / "__init__.py").is_file():
            return ModuleFile(name, folder / word / "__init__.py", (folder / word,))
        for suffix in (*EXTENSION_SUFFIXES, ".py"):
            if (folder / f"{word}{suffix}").is_file():
                return ModuleFile(name, folder / f"{word}{suffix}")
        bare += [folder / word] if (folder / word).is_dir() else []
    return ModuleFile(name, None, tuple(bare)) if bare else None


def top_level(name: str, beside: Iterable[Path]) -> ModuleFile | None:
    """What `import name` gives, or would give once the folders `beside` were on the path."""
    if not name.isidentifier() or name in sys.stdlib_module_names or name == "__main__":
        return None
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            path = Path(spec.origin).resolve() if spec.origin and spec.has_location else None
            return ModuleFile(name, path, tuple(Path(each).resolve() for each in spec.submodule_search_locations or ()))
    return within(beside, name)


def is_own(module: ModuleFile) -> bool:
    """Whether it can change while every version number stays the same, and is not part of robustbench-rl."""
    top, registry = module.name.partition(".")[0], installed()
    if top in registry.bundled or top in _VERSIONED:
        return False
    if module.path is None or any(top == name.partition(".")[0] for name in registry.homes.values()):
        return True
    if site := next((folder for folder in module.path.parents if folder.name in _SITES), None):
        return module.path.relative_to(site).as_posix() in _installed_from_folders(site, site.stat().st_mtime_ns)
    return not module.path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


@cache
def _installed_from_folders(site: Path, modified: int) -> frozenset[str]:
    """The files that were installed from a folder or a repository, and not from an index."""
    files: set[str] = set()
    for path in site.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError):
            # Conda's packages name the folder in which they were built.
            by_conda = path.with_name("INSTALLER").read_bytes().strip() == b"conda"
            if json.loads(path.read_bytes()).keys() & {"dir_info", "vcs_info"} and not by_conda:
                rows = csv.reader(path.with_name("RECORD").read_text(encoding="utf-8").splitlines())
                files.update(row[0] for row in rows if row)
    return frozenset(files)
