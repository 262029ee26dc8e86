"""Whether a file is the user's own: one that can change while every version number stays the same."""

import csv
import json
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from robustbench_rl.registry.user_code.opened import Owner

_SITES = {"site-packages", "dist-packages"}
_VERSIONED = {"torch", "numpy", "scipy"}  # too large to read, even where they were built from a folder
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


def owner(packages: Mapping[str, Owner], module: str, file: str) -> Owner:
    """`packages` are the top-level ones of all plugins. `module` is empty where only the file is known."""
    path, top = Path(file).resolve(), module.partition(".")[0]
    for name, whose in packages.items():
        if name == top or (not module and any(map(path.is_relative_to, _places(name)))):
            return whose
    if module == "__main__":
        return "user"
    if file.startswith("<") or top in _VERSIONED:
        return "library"
    if site := next((folder for folder in path.parents if folder.name in _SITES), None):
        own = path.relative_to(site).as_posix() in _installed_from_folders(site, site.stat().st_mtime_ns)
        return "user" if own else "library"
    return "library" if path.is_relative_to(_STANDARD) else "user"


def _places(package: str) -> list[Path]:
    spec = find_spec(package)
    return [Path(each).resolve() for each in (spec.submodule_search_locations or [str(spec.origin)] if spec else [])]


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
