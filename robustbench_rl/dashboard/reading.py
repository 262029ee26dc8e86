"""The results, read and ranked once for all visitors, and again when a file has changed."""

import gc
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from robustbench_rl.board import sources
from robustbench_rl.board.ranking import default_ranking, ranking
from robustbench_rl.board.tracks import TRACKS

_LOCK = threading.Lock()


@dataclass(frozen=True)
class Folders:
    own: tuple[Path, ...]
    missing: tuple[Path, ...]
    public: Path | None

    @classmethod
    def of(cls, asked: Sequence[Path], public: Path | None) -> "Folders":
        asked = asked or sources.default_folders()
        own = tuple(place for place in asked if place.exists())
        return cls(own, tuple(place for place in asked if place not in own), public)

    def _signature(self) -> int:
        """It changes when a file does."""
        places = [*filter(None, [self.public]), *self.own]
        paths = [f"{folder}/{name}" for place in places for folder, _, names in os.walk(place) for name in names]
        return hash(tuple((path, _modified(path)) for path in [*map(str, places), *paths]))

    def read(self) -> sources.Shelf:
        signature = self._signature()
        with _LOCK:
            return _read(self, signature)

    def read_ahead(self) -> None:
        """While the server and the browser start."""
        threading.Thread(target=self.read, daemon=True).start()


@lru_cache(maxsize=1)
def _read(folders: Folders, signature: int) -> sources.Shelf:
    """Results are kept from the garbage collector, whose walks over them would hold up the first view."""
    ranking.cache_clear()
    default_ranking.cache_clear()
    gc.unfreeze()  # so that the previous ones can go
    gc.disable()
    try:
        shelf = sources.read(folders.own, folders.public)
        for board in shelf.boards:
            for track in TRACKS:
                ranking(board, track)
        return shelf
    finally:
        gc.freeze()
        gc.enable()


def _modified(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:  # a run has just renamed it
        return 0
