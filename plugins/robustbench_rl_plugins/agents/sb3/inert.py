"""Reading a pickle of which nothing runs.

Every name in the pickle becomes an inert record of its arguments and state, NumPy's included. The arrays that matter
are then rebuilt from their raw bytes.
"""

import io
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError

Array = NDArray[Any]

# A real file refers to nothing else. The rest would be inert too, but is no sign of an honest file.
PACKAGES = {"numpy", "gym", "gymnasium", "stable_baselines3", "sb3_contrib", "rl_zoo3", "collections", "_codecs"}


class Inert:
    args: tuple[Any, ...] = ()
    state: Any = None
    entries: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        made = super().__new__(cls)
        made.args, made.entries = args, {}
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in PACKAGES and name not in ("bytes", "bytearray", "set"):
            raise InputError(f"refers to {module}.{name}")
        return type("Inert", (Inert,), {})  # one each, so that a pickle which sets attributes spoils nothing shared


def load(content: bytes) -> Any:
    return _ArrayUnpickler(io.BytesIO(content)).load()


def items(record: Any) -> dict[Any, Any]:
    """Those of a dict or an ordered dict. Anything else has none."""
    return record.entries if isinstance(record, Inert) else record


def array(record: Inert) -> Array:
    if record.state is None:  # protocol 5
        raw, dtype, shape, order = record.args[:4]
    else:
        _, shape, dtype, fortran, raw = record.state
        order = "F" if fortran else "C"
    return _values(raw, dtype).reshape(shape, order=order)


def number(value: Any) -> float:
    """From a number of Python's or of NumPy's."""
    if not isinstance(value, Inert):
        return float(value)
    is_scalar = value.state is None and len(value.args) == 2
    return float((_values(*reversed(value.args)) if is_scalar else array(value)).item())


def _values(raw: Any, dtype: Inert) -> Array:
    if isinstance(raw, Inert):  # protocol 2 holds bytes as Latin-1 text
        raw = raw.args[0].encode("latin-1")
    if not re.fullmatch(r"[fiub][1248]", dtype.args[0]):
        raise ValueError("an array holds something other than numbers")
    return np.frombuffer(raw, dtype.state[1] + dtype.args[0])
