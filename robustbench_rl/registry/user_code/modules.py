"""Where a module's file is, and what it imports."""

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType


@dataclass(frozen=True)
class ModuleFile:
    """A module as it is on disk. Its file is read once."""

    name: str
    """That of a script, which is run by its path, starts with a slash."""
    path: Path | None
    """None for a package that has no `__init__.py`."""
    folders: tuple[Path, ...] = ()
    """For a package: where its modules are."""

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
    def tree(self) -> ast.Module:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return ast.parse(self.source if self.is_python else "")
        return ast.parse("")

    @cached_property
    def code(self) -> CodeType | None:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return compile(self.source, str(self.path), "exec", dont_inherit=True)
        return None

    def imports(self, *, at_once: bool = False) -> set[str]:
        """The dotted names in its import statements: all of them, or those that run as it is imported."""
        found, nodes = set(), list[ast.AST]([self.tree])
        for node in nodes:
            if isinstance(node, ast.Import):
                found |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    package = self.name if self.folders else self.name.rpartition(".")[0]
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    found |= {base, *(f"{base}.{each.name}" for each in node.names)}
            elif not (at_once and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
                nodes += ast.iter_child_nodes(node)
        return found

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
