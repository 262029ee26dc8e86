"""Where results are read from: the published ones, and the user's folders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from robustbench_rl.board.boards import Board, boards
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ledger import sourced
from robustbench_rl.grouping import grouped
from robustbench_rl.store.commands import command
from robustbench_rl.store.identity import VictimIdentity
from robustbench_rl.store.results import read_all
from robustbench_rl.store.schema import Result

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


def read(own: Sequence[Path], public: Path | None, environments: Collection[str] = ()) -> Shelf:
    """A victim whose results are all in both places shows once, as published. Published entries have no labels.

    If environments are named, only their published results are read.
    """
    problems: list[str] = []
    folders = [] if not public else _holding(public, environments) if environments else [public]
    shared = [result.labelled({}) for result in read_all(folders, problems.append)]
    private = {place: list(read_all([place], problems.append)) for place in own}
    known = grouped(shared, _glance)
    found = sourced(shared, public, problems.append) if public else []
    for place, results in private.items():
        for source, result in sourced(_unpublished(results, known), place, problems.append):
            found.append((", ".join(filter(None, [OWN if public else "", source])), result))
    return Shelf(
        boards(found, published=bool(public)), problems, [place for place, results in private.items() if not results]
    )


def _unpublished(results: list[Result], known: Mapping[tuple[str, float | None], list[Result]]) -> list[Result]:
    """All the results of each victim that has one which is no copy."""
    new = [r for r in results if not any(_is_copy(r, other) for other in known.get(_glance(r), ()))]
    if len(new) == len(results):
        return new
    victims = set(map(_victim, new))
    return [result for result in results if _victim(result) in victims]


def _holding(public: Path, environments: Collection[str]) -> list[Path]:
    """Each task has a folder, so one result tells what the others in it are."""
    folders = sorted(each for each in public.iterdir() if each.is_dir())
    return [
        each
        for each in folders
        if any(r.environment in environments for r in islice(read_all([each], lambda _: None), 1))
    ]


def is_own(entry: Entry) -> bool:
    return entry.note.startswith(OWN)


def has_own(board: Board) -> bool:
    return board.results[-1][0].startswith(OWN)  # the user's are read last


def _is_copy(own: Result, filed: Result) -> bool:
    """But for what `submit` changes."""
    made = filed.provenance
    return own.labelled({}).noting(elsewhere=made.elsewhere, plugins=made.plugins, tracks=made.tracks) == filed


def _victim(result: Result) -> tuple[str, str, VictimIdentity]:
    return result.task, result.protocol, result.victim_identity


def _glance(result: Result) -> tuple[str, float | None]:
    return result.provenance.created, result.mean
