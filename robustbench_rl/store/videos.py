"""Where a result's video lies, and whether it shows that result."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from robustbench_rl.files import digest
from robustbench_rl.store.results import ResultStore
from robustbench_rl.store.schema import Result

DESCRIPTION = 0x010E  # the EXIF tag


def worst_episode(result: Result) -> int:
    """The first with the lowest return."""
    assert result.returns
    return result.returns.index(min(result.returns))


def description(result: Result) -> str:
    """Written into the file. A rerun may change the returns and keep the result's name, so they are hashed here."""
    return f"robustbench-rl: episode {worst_episode(result)} of the returns {digest(result.returns)}"


def place(result: Result, folder: Path) -> Path:
    """Beside the result, in a folder of results."""
    path = ResultStore(folder, print).path(result)
    return path.with_name(f"{result.old_name or path.name.partition('.json')[0]}.webp")


def shows(path: Path, result: Result) -> bool:
    from PIL import Image

    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["WEBP"]) as video:
        return video.getexif().get(DESCRIPTION) == description(result)
    return False


def named_for(result: Result, places: Iterable[Path]) -> list[Path]:
    """The files that have its video's name, among these files and folders of results."""
    name = place(result, Path()).name
    found = (path for each in places for path in (each.rglob(name) if each.is_dir() else [each.with_name(name)]))
    return [path for path in found if path.is_file()]
