"""Where results are read from: the published ones, and the user's folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robustbench_rl.grouping import grouped
from robustbench_rl.leaderboard.boards import Board, boards
from robustbench_rl.results.commands import command
from robustbench_rl.results.schema import Result
from robustbench_rl.results.store import read_all

OWN = "yours"


def default_folders() -> list[Path]:
    return [folder for folder in [Path("results")] if folder.is_dir()]


def how_to_fill(folder: Path) -> str:
    return command("run", agent="cql", defense="dmbp", out=folder)


def published() -> Path:
    """The copy inside an installed package, or else the checkout's own folder."""
    package = Path(__file__).parents[1]
    return package / "published" if (package / "published").is_dir() else package.parent / "leaderboards"


@dataclass(frozen=True, eq=False)
class Shelf:
    boards: list[Board]
    problems: list[str]
    """A line for each file that could not be read."""
    empty: list[Path]
    """The user's folders that hold no result."""


def read(own: Sequence[Path], public: Path | None) -> Shelf:
    """A result that is in both places shows once, as published."""
    problems: list[str] = []
    shared = list(read_all([public], problems.append)) if public else []
    private = {place: list(read_all([place], problems.append)) for place in own}
    known = grouped(shared, _glance)
    found = [("", result) for result in shared]
    for results in private.values():
        found += [(OWN if public else "", r) for r in results if r not in known.get(_glance(r), ())]
    return Shelf(boards(found), problems, [place for place, results in private.items() if not results])


def _glance(result: Result) -> tuple[str, float | None]:
    return result.provenance.created, result.mean
