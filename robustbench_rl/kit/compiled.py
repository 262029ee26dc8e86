"""`torch.compile` for a victim's hot functions, while an attack on it is searched for. Scores are never compiled."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

COMPILE_SWITCH = "ROBUSTBENCH_RL_COMPILE"
"""Set this environment variable to compile. It takes a C++ compiler, and a minute at first."""
HOT_CALLS = 300

_compiling = ContextVar("compiling", default=False)


@contextmanager
def compiling() -> Iterator[None]:
    token = _compiling.set(bool(os.environ.get(COMPILE_SWITCH)))
    try:
        yield
    finally:
        _compiling.reset(token)


class Compiled:
    """Inside `compiling`, each kind of call is compiled once it has been made often. All batch sizes are one kind."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._calls = function, Counter[tuple[Any, ...]]()

    @cached_property
    def _fast(self) -> Callable[..., Any]:
        return torch.compile(self._function, dynamic=True, options={"cpp_wrapper": True})

    def __call__(self, *arguments: Any) -> Any:
        # Torch would compile again for a batch of one.
        if not _compiling.get() or any(isinstance(x, Tensor) and x.shape[:1] == (1,) for x in arguments):
            return self._function(*arguments)
        kind = tuple(x.requires_grad if isinstance(x, Tensor) else type(x) for x in arguments)
        self._calls[kind] += 1
        if self._calls[kind] <= HOT_CALLS:
            return self._function(*arguments)
        with torch.set_grad_enabled(any(each is True for each in kind)):
            return self._fast(*map(_plain, arguments))


def _plain(value: Any) -> Any:
    """Torch would compile again for a view with other strides."""
    return value.clone(memory_format=torch.contiguous_format) if isinstance(value, Tensor) else value
