"""The package's version, and those of the libraries on which results depend."""

from collections.abc import Iterable
from importlib import metadata
from platform import python_version

__version__ = "0.1.0"


def versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", *libraries)}
    return {"robustbench-rl": __version__, "python": python_version(), **found}
