"""Records, atomic writes, hashes and names for what the package stores."""

import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict

from robustbench_rl.errors import DamagedFileError, InputError, NewerFormatError, describe
from robustbench_rl.seeds import MAX_EPISODES

PACKED = ".gz"
SMALL = 32_000  # bytes
MOST_UNPACKED = 50_000_000  # bytes, so that a small file cannot fill the memory
MOST_VALUES, MOST_BYTES = 250_000, 5_000_000  # in a record, besides its returns


class Record(BaseModel):
    """A versioned file of strict JSON. A subclass's default for `format` is the newest that it reads."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    format: int

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = stored_bytes(path)
            if (version := Record.model_validate_json(content).format) > cls.model_fields["format"].default:
                raise NewerFormatError(f"{path} has format {version}: upgrade robustbench-rl to read it")
            return cls.model_validate_json(content)
        except (OSError, ValueError, OverflowError) as error:
            raise DamagedFileError(f"{path} is damaged: {describe(error)}") from None

    def write(self, path: Path) -> None:
        write_all({path: self})


def write_all(records: Mapping[Path, Record]) -> None:
    """None appears until every one has been written, so a full disk leaves none."""
    with ExitStack() as drafts:
        for path, record in records.items():
            content = (_NUMBERS.sub(_one_line, record.model_dump_json(indent=1)) + "\n").encode()
            draft = drafts.enter_context(atomic(path))
            draft.write_bytes(gzip.compress(content, mtime=0) if path.suffix == PACKED else content)


_BY_EPISODE = {
    name: re.compile(rb'"%b"\s*:\s*\[[-+.,\w\s]*+\]' % name.encode()) for name in ("returns", "lengths", "terminated")
}
_NUMBERS = re.compile(r"\[\n(?:[-+.,\de \n]+|[truefals, \n]+)\]")  # a line break cannot be inside a string


def _one_line(numbers: re.Match[str]) -> str:
    return "".join(numbers[0].split())


def stored_bytes(path: Path) -> bytes:
    """A record's JSON, which is compressed if the file's name says so."""
    try:
        with (gzip.open if path.suffix == PACKED else open)(path, "rb") as file:
            # A read sets aside room for all that it asks for, which costs more than reading a small file.
            if len(content := bytes(file.read(SMALL))) == SMALL:
                content += file.read(MOST_UNPACKED + 1 - SMALL)
    except (EOFError, zlib.error) as error:
        raise InputError(str(error)) from None
    if len(content) > MOST_UNPACKED:
        raise InputError(f"it holds more than the limit of {MOST_UNPACKED:,} bytes")
    if len(content) > MOST_VALUES:  # parsing takes far more memory than the text, so its size is checked first
        rest = content
        for name, pattern in _BY_EPISODE.items():
            commas, rest = rest.count(b","), pattern.sub(b"", rest, count=1)
            if commas - rest.count(b",") >= MAX_EPISODES:
                raise InputError(f"it has more than the limit of {MAX_EPISODES:,} {name}")
        if len(rest) > MOST_BYTES or rest.count(b",") + rest.count(b"[") > MOST_VALUES:
            raise InputError(f"besides its returns, it has over {MOST_VALUES:,} values or {MOST_BYTES:,} bytes")
    return content


def home() -> Path:
    """The user's cache: trained weights, and checkpoints of unfinished work."""
    chosen = os.environ.get("ROBUSTBENCH_RL_HOME")
    return Path(chosen).expanduser() if chosen else user_cache_path("robustbench-rl")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to fill, as a file or a folder, and then move it to `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Create the folder, or refuse before any work is spent on what could not be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to {folder}: {cause}") from None


def file_sha256(path: Path) -> str:
    """The hash by which results and cards name a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """A short, stable hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """A short form of a spec that is safe as a file name. It need not be unique."""
    return re.sub(r"[^a-z0-9.+]+", "-", text.lower())[:48].strip("-.")
