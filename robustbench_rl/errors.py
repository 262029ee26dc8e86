"""The errors that the package raises on purpose. Their messages are written for users."""

import difflib
import errno
from collections.abc import Iterable

from pydantic import ValidationError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RobustBenchError(Exception):
    """The base of every error below."""


class InputError(RobustBenchError, ValueError):
    """The request cannot be carried out as given. The command line exits with status 2."""


class DamagedFileError(RobustBenchError):
    """A stored result, weight file, checkpoint or dataset cannot be trusted."""


class NewerFormatError(DamagedFileError):
    """A stored file was written in a format that only a later release reads."""


class ComponentError(RobustBenchError):
    """A component broke its contract, as an attack does that exceeds its budget."""


class Unsupported(RobustBenchError):
    """Raised by a component for a pairing that cannot work: the cell is skipped, not failed."""


def describe(error: BaseException) -> str:
    """An error as one line, with its type where the message was not written for users."""
    if isinstance(error, RobustBenchError):
        return str(error)
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        place = f" to write {error.filename}" if error.filename else ""
        return f"there is no room{place} ({error.strerror}). Free some space, and run the same command again"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        place = ".".join(part for part in first["loc"] if isinstance(part, str))
        return f"{place}: {message[0].lower()}{message[1:]}" if place else message
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def printable(text: str) -> str:
    """Text from a file as one line, with nothing in it that a terminal or a page would act on."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def hint(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or else all of them."""
    choices = sorted(valid)
    word = word[:100].lower()
    for near in difflib.get_close_matches(word, choices, n=len(choices) or 1, cutoff=0.5):
        if _resembles(word, near):
            return f"Did you mean '{near}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def _resembles(word: str, choice: str) -> bool:
    """Whether one could be a slip for the other, or a part of it. A few scattered letters in common are not enough."""
    if word in choice or choice in word or len(word) == len(choice) == 2:
        return True
    return difflib.SequenceMatcher(None, choice, word).ratio() >= 0.6
