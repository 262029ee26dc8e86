"""The package's version, and those of the libraries on which results depend."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata
from platform import python_version

__version__ = "0.2.0"

_version = cache(metadata.version)


def versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {name: _version(name) for name in ("torch", "numpy", "gymnasium", *libraries)}
    return {"robustbench-rl": __version__, "python": python_version(), **found}
