"""VecNormalize's statistics, from a pickle of which nothing runs.

Every name in the pickle becomes an inert record of its arguments and state, NumPy's included. The two arrays that
matter are then rebuilt from their raw bytes.
"""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError
from robustbench_rl_plugins.agents.sb3.archive import MAX_BYTES, what_else

# A real file refers to nothing else. The rest would be inert too, but is no sign of an honest file.
PACKAGES = {"numpy", "gym", "gymnasium", "stable_baselines3", "sb3_contrib", "rl_zoo3", "collections", "_codecs"}


class Inert:
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        made = super().__new__(cls)
        made.args = args
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in PACKAGES and name not in ("bytes", "bytearray", "set"):
            raise InputError(f"refers to {module}.{name}, which VecNormalize statistics never do. Nothing was run")
        return type("Inert", (Inert,), {})  # one each, so that a pickle which sets attributes spoils nothing shared


@dataclass(frozen=True)
class Statistics:
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    clip: float


def read_statistics(path: Path, shape: tuple[int, ...]) -> Statistics | None:
    """None if the wrapper normalised rewards alone."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is larger than the limit of {MAX_BYTES:,} bytes")
        with path.open("rb") as file:
            state = _ArrayUnpickler(file).load().state
        if not state["norm_obs"]:
            return None
        mean, variance = (_array(state["obs_rms"].state[name]) for name in ("mean", "var"))
        found = Statistics(mean, np.sqrt(variance + float(state["epsilon"])), float(state["clip_obs"]))
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except Exception:
        raise InputError(f"{path} is {what_else(path, 'not a whole VecNormalize file')}") from None
    if not mean.shape == variance.shape == shape:
        raise InputError(f"{path} is for another environment: its observations have shape {mean.shape}, not {shape}")
    if not (np.isfinite(found.mean).all() and (found.std > 0).all()):
        raise InputError(f"{path} holds statistics that are not finite")
    return found


def _array(record: Inert) -> NDArray[np.float64]:
    if record.state is None:  # protocol 5
        raw, dtype, shape, order = record.args[:4]
    else:
        _, shape, dtype, fortran, raw = record.state
        order = "F" if fortran else "C"
    if isinstance(raw, Inert):  # protocol 2 holds bytes as Latin-1 text
        raw = raw.args[0].encode("latin-1")
    kind = {"f4": "f4", "f8": "f8"}[dtype.args[0]]
    return np.frombuffer(raw, dtype.state[1] + kind).reshape(shape, order=order).astype(np.float64)
