"""CUDA graphs. A small network keeps a GPU waiting for kernel launches, and a graph launches them all at once."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError

WARMUP_CALLS = 3
MAX_GRAPHS = 64
SWITCH = "ROBUSTBENCH_RL_EAGER"
"""Set this environment variable to run everything eagerly."""
WAIT_WARNING = "called a synchronizing CUDA operation"  # torch's words


@dataclass
class _Captured:
    graph: Any
    inputs: list[Any]
    output: Any


_graphs: list[tuple[weakref.ref["Graphed"], dict[tuple[Any, ...], int | _Captured]]] = []
"""Every graph is held here, so that the garbage collector never destroys one. See `_sweep`."""


class Graphed:
    """A function that is replayed from a CUDA graph where it can be, and is simply called everywhere else.

    Its arguments are tensors, dataclasses of tensors and hashable values, and each combination of shapes and values
    gets a graph. It returns a tensor or a dict of tensors. Python code in it runs only until it is captured, so it
    must keep what it changes in tensors that it updates in place, and draw only from torch's global generator. A
    function that reads a tensor's value cannot be captured: it warns once, and runs eagerly.

    `frozen` has no effect.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, *, frozen: bool = False) -> None:
        self._function = function
        self._eager = device.type != "cuda" or bool(os.environ.get(SWITCH))
        self._known: dict[tuple[Any, ...], int | _Captured] = {}

    def __call__(self, *arguments: Any) -> Any:
        if self._eager:
            return self._function(*arguments)
        leaves = _leaves(arguments)
        if any(isinstance(x, Tensor) and x.requires_grad for x in leaves) or torch.cuda.is_current_stream_capturing():
            return self._function(*arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self._known and len(self._known) >= MAX_GRAPHS:
            return self._function(*arguments)
        known = self._known.get(key, 0)
        if isinstance(known, int):
            if known < WARMUP_CALLS:  # real calls, during which libraries set themselves up
                self._known[key] = known + 1
                return (self._aside if known + 1 < WARMUP_CALLS else self._rehearse)(arguments)
            _sweep()
            known = self._known[key] = self._capture(arguments)
        for held, given in zip(known.inputs, leaves, strict=True):
            if isinstance(held, Tensor):
                held.copy_(given)
        known.graph.replay()
        return _copy(known.output)

    def _aside(self, arguments: tuple[Any, ...]) -> Any:
        """A call on a stream of its own, as capture requires of the calls before it."""
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            output = self._function(*arguments)
        main.wait_stream(side)
        return _copy(output)

    def _rehearse(self, arguments: tuple[Any, ...]) -> Any:
        """A call that finds out whether the function waits for the GPU, which would make its capture fail."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._aside(arguments)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if any(WAIT_WARNING in str(each.message) for each in caught):
            warnings.warn("Running without a CUDA graph: the function waits for the GPU", stacklevel=3)
            self._eager = True
        return output

    def _capture(self, arguments: tuple[Any, ...]) -> _Captured:
        inputs, graph = [_copy(x) for x in arguments], torch.cuda.CUDAGraph()
        if not any(owner() is self for owner, _ in _graphs):
            _graphs.append((weakref.ref(self), self._known))
        try:
            # The outer context restores the stream, which a failed capture leaves switched.
            with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
                output = _copy(self._function(*inputs))  # detached, or autograd's nodes would keep this stream
        except RuntimeError as error:  # torch's allocator may still be capturing, so it is not safe to carry on
            cause = str(error).partition("\n")[0]
            raise ComponentError(
                f"a CUDA graph could not be captured ({cause}). Set {SWITCH}=1 to do without"
            ) from error
        return _Captured(graph, _leaves(inputs), output)


def _sweep() -> None:
    """Once any graph has lost its owner, destroy them all. Those still in use are captured again.

    Destroying a graph spoils any capture that is under way, and may free a cuBLAS workspace that other graphs use.
    """
    if any(owner() is None for owner, _ in _graphs):
        torch.cuda.synchronize()
        while _graphs:
            _graphs.pop()[1].clear()


def _leaves(arguments: Iterable[Any]) -> list[Any]:
    return [leaf for x in arguments for leaf in (vars(x).values() if is_dataclass(x) else [x])]


def _copy(value: Any) -> Any:
    """A graph keeps its own inputs and output, and every replay overwrites them."""
    if isinstance(value, dict):
        return {name: _copy(each) for name, each in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_copy(vars(value)))
    return value.detach().clone() if isinstance(value, Tensor) else value
