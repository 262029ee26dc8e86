"""Whether a file is the user's own: one that can change while every version number stays the same."""

import csv
import json
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from robustbench_rl.registry.user_code.opened import Owner

_SITES = {"site-packages", "dist-packages"}
_VERSIONED = {"torch", "numpy", "scipy"}  # too large to read, even where they were built from a folder
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


def owner(bundled: Collection[str], plugins: Collection[str], module: str, file: str) -> Owner:
    """The first two are the names of top-level packages. `module` is empty where only the file is known."""
    path = Path(file).resolve()
    tops = {module.partition(".")[0]} if module else {*path.parts}
    if not tops.isdisjoint(bundled):
        return "ours"
    if module == "__main__" or not tops.isdisjoint(plugins):
        return "user"
    if file.startswith("<") or (module and tops & _VERSIONED):
        return "library"
    if site := next((folder for folder in path.parents if folder.name in _SITES), None):
        own = path.relative_to(site).as_posix() in _installed_from_folders(site, site.stat().st_mtime_ns)
        return "user" if own else "library"
    return "library" if path.is_relative_to(_STANDARD) else "user"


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
