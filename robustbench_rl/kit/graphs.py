"""CUDA graphs. A small network keeps a GPU waiting for kernel launches, and a graph launches them all at once."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit.compiled import Compiled

WARMUP_CALLS = 3
MAX_GRAPHS = 64
SWITCH = "ROBUSTBENCH_RL_EAGER"
"""Set this environment variable to run everything eagerly."""


@dataclass
class _Captured:
    graph: Any
    inputs: list[Any]
    output: Any


class Graphed:
    """A function that is replayed from a CUDA graph where it can be, and is simply called everywhere else.

    Its arguments are tensors, dataclasses of tensors and hashable values, and each combination of shapes and values
    gets a graph. It returns a tensor or a dict of tensors. Python code in it runs only until it is captured, so it
    must keep what it changes in tensors that it updates in place, and draw only from torch's global generator. A
    function that reads a tensor's value cannot be captured: it warns once, and runs eagerly.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._compiled = function, Compiled(function) if device.type == "cpu" else function
        self._eager = device.type != "cuda" or bool(os.environ.get(SWITCH))
        self._known: dict[tuple[Any, ...], int | _Captured] = {}

    def __call__(self, *arguments: Any) -> Any:
        if self._eager:
            return self._compiled(*arguments)
        leaves = _leaves(arguments)
        if any(isinstance(x, Tensor) and x.requires_grad for x in leaves):
            return self._function(*arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self._known and len(self._known) >= MAX_GRAPHS:
            return self._function(*arguments)
        known = self._known.get(key, 0)
        if isinstance(known, int):
            if known < WARMUP_CALLS:  # real calls, during which libraries set themselves up
                self._known[key] = known + 1
                return self._aside(arguments)
            try:
                known = self._known[key] = self._capture(arguments)
            except RuntimeError as error:
                warnings.warn(f"Running without a CUDA graph: {str(error).splitlines()[0]}", stacklevel=2)
                self._eager = True
                return self._function(*arguments)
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

    def _capture(self, arguments: tuple[Any, ...]) -> _Captured:
        inputs = [_copy(x) for x in arguments]
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream, which a failed capture leaves switched.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            output = self._function(*inputs)
        return _Captured(graph, _leaves(inputs), output)


def _leaves(arguments: Iterable[Any]) -> list[Any]:
    return [leaf for x in arguments for leaf in (vars(x).values() if is_dataclass(x) else [x])]


def _copy(value: Any) -> Any:
    """A graph keeps its own inputs and output, and every replay overwrites them."""
    if isinstance(value, dict):
        return {name: _copy(each) for name, each in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_copy(vars(value)))
    return value.detach().clone() if isinstance(value, Tensor) else value
