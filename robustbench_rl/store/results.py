"""A folder of results, which is also the cache that lets a command resume. Reading changes no file."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from robustbench_rl.errors import DamagedFileError, InputError, NewerFormatError
from robustbench_rl.files import MOST_UNPACKED, PACKED, slug
from robustbench_rl.registry.specs import names
from robustbench_rl.store import upgrade
from robustbench_rl.store.certificate import parse_result
from robustbench_rl.store.respelling import Respeller
from robustbench_rl.store.schema import Result, Role

REVIEWABLE = 30_000  # bytes of JSON

Warn = Callable[[str], None]


class ResultStore:
    """Writes are atomic and a cell's scores are repeatable, so several runs can share a folder without locks."""

    def __init__(self, folder: Path, warn: Warn) -> None:
        self.folder = folder
        self._warn, self._respeller = warn, Respeller()
        self._read: dict[Path, Result | None] = {}

    def named(self, task: str, agent: str, defense: str, attack: str = "") -> dict[Path, Result]:
        """The results of these specs' components under any keys, and maybe some others. Each file is read once."""
        task, *words = (slug(names(spec)[0]) if spec else "" for spec in (task, agent, defense, attack))
        paths = _files(self.folder, f"{task}*/{'*_'.join(words)}*.json")
        for path in (path for path in paths if path not in self._read):
            self._read[path] = _readable(path, self._respeller, self._warn)
        return {path: result for path in paths if (result := self._read[path])}

    def certificates(self, results: Iterable[Result]) -> list[Result]:
        """The stored certificates of these results' victims, and maybe some others."""
        victims = {(result.task, result.agent, result.defense) for result in results}
        return [*{path: each for specs in victims for path, each in self.named(*specs, "certificate").items()}.values()]

    def save(self, result: Result, replacing: Iterable[Path] = ()) -> None:
        """A file that is in its way, and that does not hold this cell, is kept under another name."""
        path = self.path(result)
        if path.exists():
            try:
                if read_result(path, self._respeller).identity != result.identity and result.status == "ok":
                    raise DamagedFileError(f"{path} is damaged: it does not hold the cell that its name stands for")
            except NewerFormatError:
                raise
            except DamagedFileError as error:
                kept = path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}.damaged")
                with suppress(FileNotFoundError):  # another run got there first
                    path.rename(kept)
                    self._warn(f"{error}. It is kept as {kept.name}.")
        result.write(path)
        self._read.pop(path, None)
        for old in {*replacing} - {path}:
            old.unlink(missing_ok=True)

    def relabel(self, named: Iterable[tuple[Result, Mapping[Role, str]]]) -> None:
        """Give labels to everything that is stored for these results' victims, under any attack."""
        wanted: dict[Hashable, tuple[Result, Mapping[Role, str]]] = {
            (result.task, result.victim_identity): (result, labels) for result, labels in named if labels
        }
        for victim, (result, labels) in wanted.items():
            for path, stored in self.named(result.task, result.agent, result.defense).items():
                changed = stored.labelled({**stored.labels, **labels})
                if changed is not stored and (stored.task, stored.victim_identity) == victim:
                    changed.write(path)
                    if stored.old_name and (video := path.with_name(f"{stored.old_name}.webp")).exists():
                        video.rename(path.with_name(f"{self.path(stored).name.partition('.json')[0]}.webp"))

    def path(self, result: Result) -> Path:
        """Where a new result goes. An older one lies under the name that it was given then."""
        words = map(slug, (result.agent, result.defense, result.attack if result.kind == "run" else result.kind))
        ending = result.identity if result.status == "ok" else f"{result.slot}_unscored"
        plain = self.folder / slug(result.task) / f"{'_'.join([*words, ending])}.json"
        return _packed(plain) if _packed(plain).exists() else plain

    def published_path(self, result: Result) -> Path:
        """A result that is too long for anyone to review by eye is filed compressed."""
        path = self.path(result)
        if not path.exists() and REVIEWABLE < len(result.model_dump_json()) < MOST_UNPACKED // 2:
            return _packed(path)
        return path


def _packed(path: Path) -> Path:
    return path.with_name(path.name + PACKED)


def _files(folder: Path, pattern: str) -> list[Path]:
    """Where a file was unpacked beside its compressed form, it counts once."""
    found = {str(path).removesuffix(PACKED): path for ending in ("", PACKED) for path in folder.glob(pattern + ending)}
    return sorted(found.values(), key=attrgetter("parts"))


def read_result(path: Path, respeller: Respeller | None = None) -> Result:
    """A stored result as it would be written today: in today's format, with today's specs and interval."""
    stored, respeller = parse_result(path), respeller or Respeller()
    task = None if stored.provenance.live else respeller.task(stored.task)
    result = respeller(upgrade.result(stored, path.name.partition(".json")[0], task), task)
    interval = result.interval(result.returns) if result.returns else result.ci95
    return result if interval == result.ci95 else result.model_copy(update={"ci95": interval})


def _readable(path: Path, respeller: Respeller, warn: Warn) -> Result | None:
    try:
        return read_result(path, respeller)
    except DamagedFileError as error:
        warn(str(error))
        return None


def read_all(places: Iterable[Path], warn: Warn) -> Iterator[Result]:
    """Every result in these files and folders. One that cannot be read is named, and left out."""
    respeller = Respeller()
    for place in places:
        if not place.exists():
            raise InputError(f"there is no file or folder {place}")
        paths = _files(place, "**/*.json") if place.is_dir() else [place]
        yield from filter(None, (_readable(path, respeller, warn) for path in paths))
