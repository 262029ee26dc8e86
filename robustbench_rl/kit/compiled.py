"""Code that a plugin compiles, kept in the user's cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from robustbench_rl.files import atomic, digest, home
from robustbench_rl.progress import note

HASH_BYTES = 32


def compile_once(what: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. `key` is a JSON value of all that this depends on, such as the source and the processor.

    Processes may ask at the same time. A damaged file is replaced, and a cache that cannot be written is done without.
    """
    path = home() / "compiled" / digest(key)
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[HASH_BYTES:]).digest() == stored[:HASH_BYTES]:
            return code
    note(f"Compiling {what}. This is done once.")
    code = make()
    with suppress(OSError), atomic(path) as draft:
        draft.write_bytes(hashlib.sha256(code).digest() + code)
    return code
