"""Running a victim's small frozen networks as one compiled call, while an attack on it is searched for.

Each of torch's operations has a fixed cost, which is most of a small network's time. Scored episodes are never fused.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit.fusion.tracing import Unfusable, trace

TOLERANCE = 1e-4

_fusing = ContextVar("fusing", default=False)


@contextmanager
def fusing() -> Iterator[None]:
    token = _fusing.set(find_spec("numba") is not None)
    try:
        yield
    finally:
        _fusing.reset(token)


class Fused:
    """Inside `fusing`, each kind of call is fused if it can be. All batch sizes are one kind."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._known: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if not _fusing.get():
            return self._function(*arguments)
        kind = tuple((x.shape[1:], x.dtype) if isinstance(x, Tensor) else x for x in arguments)
        if kind not in self._known:
            self._known[kind] = fuse(self._function, arguments) or self._function
        return self._known[kind](*arguments)


@torch.no_grad()
def fuse(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Tensor] | None:
    """The function for any arguments like these, unless it cannot be traced or its program disagrees with it."""
    from robustbench_rl.kit.fusion.running import Program

    try:
        program = Program(trace(function, arguments))
    except Unfusable:
        return None
    return program if torch.allclose(program(*arguments), function(*arguments), TOLERANCE, TOLERANCE) else None
