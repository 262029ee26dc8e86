"""A folder of results, which is also the cache that lets a command resume."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from robustbench_rl.errors import DamagedFileError, InputError, NewerFormatError
from robustbench_rl.files import MOST_UNPACKED, PACKED, slug
from robustbench_rl.store.certificate import Bounds, Certificate, read_result
from robustbench_rl.store.identity import CellIdentity
from robustbench_rl.store.schema import Result, Role

REVIEWABLE = 30_000  # bytes of JSON


class ResultStore:
    """Writes are atomic and a cell's scores are repeatable, so several runs can share a folder without locks."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn

    def reusable(self, wanted: CellIdentity, bounds: Bounds | None = None) -> Result | None:
        """The stored scores for this cell, and for a certificate these bounds on them.

        A damaged file is named and set aside; a newer format is an error.
        """
        path = self.path(wanted, scored=True)
        if not path.exists():
            return None
        try:
            stored = self._matching(wanted, path)
        except NewerFormatError:
            raise
        except DamagedFileError as error:
            self._set_aside(path, error)
            return None
        self._gap(wanted).unlink(missing_ok=True)
        answer = stored.answering(bounds) if bounds and isinstance(stored, Certificate) else stored
        if answer != stored:
            answer.write(path)
        return answer

    def certificates(self, results: Iterable[Result]) -> list[Result]:
        """The stored certificates of these results' victims, as far as file names tell."""
        names = {f"{slug(r.task)}/{slug(r.agent)}_{slug(r.defense)}_certificate_*.json" for r in results}
        return list(read_all((path for name in names for path in _files(self.folder, name)), self._warn))

    def peek(self, wanted: CellIdentity) -> Result | None:
        """The scores that `reusable` would find. This changes nothing."""
        with suppress(DamagedFileError):
            return self._matching(wanted, self.path(wanted, scored=True))
        return None

    def save(self, result: Result) -> None:
        """A skip or failure is kept only until the cell has scores."""
        cell = result.cell_identity
        gap = self._gap(cell)
        result.write(self.path(cell, scored=result.status == "ok"))
        if result.status == "ok":
            gap.unlink(missing_ok=True)

    def relabel(self, named: Iterable[tuple[Result, Mapping[Role, str]]]) -> None:
        """Give labels to everything that is stored for these results' victims, under any attack."""
        wanted: dict[Hashable, Mapping[Role, str]] = {}
        patterns = set()
        for result, labels in named:
            if labels:
                wanted[result.task, result.victim_identity] = labels
                patterns.add(f"{slug(result.task)}/{slug(result.agent)}_{slug(result.defense)}_*.json")
        for path in (path for pattern in patterns for path in _files(self.folder, pattern)):
            with suppress(DamagedFileError):  # whatever needs that file names the damage
                stored = read_result(path)
                changed = stored.labelled({**stored.labels, **wanted.get((stored.task, stored.victim_identity), {})})
                if changed is not stored:
                    changed.write(path)

    def path(self, cell: CellIdentity, *, scored: bool) -> Path:
        words = [slug(spec) for spec in (cell.agent, cell.defense, cell.attack if cell.kind == "run" else cell.kind)]
        ending = cell.key if scored else f"{cell.slot}_unscored"
        plain = self.folder / slug(cell.task) / f"{'_'.join([*words, ending])}.json"
        return _packed(plain) if _packed(plain).exists() else plain

    def published_path(self, result: Result) -> Path:
        """A result that is too long for anyone to review by eye is filed compressed."""
        path = self.path(result.cell_identity, scored=result.status == "ok")
        if not path.exists() and REVIEWABLE < len(result.model_dump_json()) < MOST_UNPACKED // 2:
            return _packed(path)
        return path

    def _gap(self, cell: CellIdentity) -> Path:
        """Where the cell's skip or failure goes. Anything unreadable that lies there is set aside first."""
        gap = self.path(cell, scored=False)
        if gap.exists():
            try:
                read_result(gap)
            except DamagedFileError as error:
                self._set_aside(gap, error)
        return gap

    def _matching(self, wanted: CellIdentity, path: Path) -> Result:
        stored = read_result(path)
        if stored.status != "ok" or stored.identity != wanted.key:
            raise DamagedFileError(f"{path} is damaged: it does not hold the cell that its name stands for")
        if not stored.cell_identity.shares_defaults(wanted):
            raise DamagedFileError(f"{path} was scored before one of its components changed a default")
        return stored

    def _set_aside(self, path: Path, error: DamagedFileError) -> None:
        kept = path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}.damaged")
        with suppress(FileNotFoundError):  # another run got there first
            path.rename(kept)
            self._warn(f"{error}. It is kept as {kept.name}, and its cell is run again.")


def _packed(path: Path) -> Path:
    return path.with_name(path.name + PACKED)


def _files(folder: Path, pattern: str) -> list[Path]:
    """Where a file was unpacked beside its compressed form, it counts once."""
    plain = [path for path in folder.glob(pattern) if not _packed(path).exists()]
    return sorted([*plain, *folder.glob(pattern + PACKED)], key=attrgetter("parts"))


def read_all(places: Iterable[Path], warn: Callable[[str], None]) -> Iterator[Result]:
    """Every result in these files and folders. One that cannot be read is named, and left out."""
    for place in places:
        if not place.exists():
            raise InputError(f"there is no file or folder {place}")
        for path in _files(place, "**/*.json") if place.is_dir() else [place]:
            try:
                yield read_result(path)
            except DamagedFileError as error:
                warn(str(error))
