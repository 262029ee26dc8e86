"""The results, read and ranked once for all visitors, and again when a file has changed."""

import gc
import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from robustbench_rl.board import sources
from robustbench_rl.board.ranking import default_ranking, ranking
from robustbench_rl.board.tracks import RANKED_TRACKS

_LOCK = threading.Lock()


def read(own: Sequence[Path], public: Path | None) -> sources.Shelf:
    places = [*filter(None, [public]), *own]
    paths = [f"{folder}/{name}" for place in places for folder, _, names in os.walk(place) for name in names]
    signature = hash(tuple((path, _modified(path)) for path in [*map(str, places), *paths]))  # it changes with any file
    with _LOCK:
        return _read(tuple(own), public, signature)


@lru_cache(maxsize=1)
def _read(own: tuple[Path, ...], public: Path | None, signature: int) -> sources.Shelf:
    """Results are kept from the garbage collector, whose walks over them would hold up the first view."""
    ranking.cache_clear()
    default_ranking.cache_clear()
    gc.unfreeze()  # so that the previous ones can go
    gc.disable()
    try:
        shelf = sources.read(own, public)
        for board in shelf.boards:
            for track in RANKED_TRACKS:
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
