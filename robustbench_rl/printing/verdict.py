"""What `run` and `certify` print once their cells are scored."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from robustbench_rl.board.tracks.places import places
from robustbench_rl.printing.certificate_table import certificate_tables
from robustbench_rl.printing.table import tables
from robustbench_rl.store.results import ResultStore


def show(
    results: Sequence[Any], track: str | None, folder: Path | None, warn: Callable[[str], None]
) -> Iterator[RenderableType]:
    """The results are those just stored in the folder. A certificate of the user's own returns has none."""
    if folder and results[0].kind == "run":
        yield from tables(results, ResultStore(folder.expanduser(), warn).certificates(results))
    else:
        yield from certificate_tables(results)
    if folder and track:
        yield from places(results, track.strip().lower(), folder.expanduser(), warn)
