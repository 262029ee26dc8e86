"""A folder of results, which is also the cache that lets a command resume."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from robustbench_rl.errors import DamagedFileError, InputError, NewerFormatError
from robustbench_rl.files import slug
from robustbench_rl.results.certificate import read_result
from robustbench_rl.results.schema import Result

R = TypeVar("R", bound=Result)


class ResultStore:
    """Writes are atomic and a cell's scores are repeatable, so several runs can share a folder without locks."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn

    def reusable(self, wanted: R) -> R | None:
        """The stored scores for this cell. A damaged file is named and set aside; a newer format is an error."""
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
        answer = stored.answering(wanted)
        if answer != stored:
            answer.write(path)
        return answer

    def certificates(self, results: Iterable[Result]) -> list[Result]:
        """The stored certificates of these results' victims, as far as file names tell."""
        names = {f"{slug(r.task)}/{slug(r.agent)}_{slug(r.defense)}_certificate_*.json" for r in results}
        return list(read_all((path for name in names for path in self.folder.glob(name)), self._warn))

    def peek(self, wanted: Result) -> Result | None:
        """The scores that `reusable` would find. This changes nothing."""
        with suppress(DamagedFileError):
            return self._matching(wanted, self.path(wanted, scored=True))
        return None

    def save(self, result: Result) -> None:
        """A skip or failure is kept only until the cell has scores."""
        gap = self.path(result, scored=False)
        if gap.exists():
            try:
                type(result).read(gap)
            except DamagedFileError as error:
                self._set_aside(gap, error)
        result.write(self.path(result, scored=result.status == "ok"))
        if result.status == "ok":
            gap.unlink(missing_ok=True)

    def path(self, result: Result, *, scored: bool) -> Path:
        words = [
            slug(spec)
            for spec in (result.agent, result.defense, result.attack if result.kind == "run" else result.kind)
        ]
        ending = result.identity if scored else f"{result.slot}_unscored"
        return self.folder / slug(result.task) / f"{'_'.join([*words, ending])}.json"

    def _matching(self, wanted: R, path: Path) -> R:
        stored = type(wanted).read(path)
        if stored.status != "ok" or stored.identity != wanted.identity:
            raise DamagedFileError(f"{path} is damaged: it does not hold the cell that its name stands for")
        if not stored.shares_defaults(wanted):
            raise DamagedFileError(f"{path} was scored before one of its components changed a default")
        return stored

    def _set_aside(self, path: Path, error: DamagedFileError) -> None:
        kept = path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}.damaged")
        with suppress(FileNotFoundError):  # another run got there first
            path.rename(kept)
            self._warn(f"{error}. It is kept as {kept.name}, and its cell is run again.")


def read_all(places: Iterable[Path], warn: Callable[[str], None]) -> Iterator[Result]:
    """Every result in these files and folders. One that cannot be read is named, and left out."""
    for place in places:
        if not place.exists():
            raise InputError(f"there is no file or folder {place}")
        for path in sorted(place.rglob("*.json")) if place.is_dir() else [place]:
            try:
                yield read_result(path)
            except DamagedFileError as error:
                warn(str(error))
