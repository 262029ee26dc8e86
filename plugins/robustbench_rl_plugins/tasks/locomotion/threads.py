"""A traced program on a CUDA device, where each lane is a thread. It is written out as Python, for Numba to compile."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from torch import Tensor

from robustbench_rl_plugins.tasks.locomotion.tracing import Program

BLOCK = 32  # threads. Small blocks spread a thousand episodes over many of a GPU's processors.

STATEMENTS = {
    "add": "{target} = {0} + {1}",
    "sub": "{target} = {0} - {1}",
    "mul": "{target} = {0} * {1}",
    "div": "{target} = {0} / {1}",
    "sqrt": "{target} = float32(sqrt({0}))",
    "where": "{target} = where({0}, {1}, {2}, {3})",
    "copy": "{target} = {0}",
    "read": "{target} = table[int({0}), lane]",
    "write": "table[int({0}), lane] = {1}",
    "if": "if {0} < {1}:",
    "end": "",
    "loop": "while True:",
    "continue": "if not {0} < {1}: break",
    "again": "",
}


def kernel(program: Program) -> Callable[[Tensor], None]:
    """It takes a contiguous float32 table with a column for each lane, and is compiled at its first call."""
    if not cuda.is_available():
        raise RuntimeError("Numba finds no CUDA driver or compiler")
    compiled = cuda.jit(function(program))

    def launch(table: Tensor) -> None:
        if blocks := math.ceil(table.shape[1] / BLOCK):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Grid size")  # that a batch does not fill the GPU
                compiled[blocks, BLOCK](table if table.is_cuda else table.numpy())  # Numba's simulator takes arrays

    return launch


def function(program: Program) -> Callable[[Any], None]:
    """One thread's work. Constants are global float32s, since Python's own numbers would make it all float64."""
    constants: dict[float, str] = {}
    lines, depth = ["def run(table):", " lane = cuda.grid(1)", " if lane >= table.shape[1]: return"], 1
    for operation, target, operands in program.instructions:
        words = [x if isinstance(x, str) else constants.setdefault(x, f"c{len(constants)}") for x in operands]
        lines.append(" " * depth + STATEMENTS[operation].format(*words, target=target))
        depth += (operation in ("if", "loop")) - (operation in ("end", "again"))
    names: dict[str, Any] = {name: np.float32(value) for value, name in constants.items()}
    names |= {"__name__": __name__, "cuda": cuda, "float32": np.float32, "sqrt": math.sqrt}
    names["where"] = cuda.jit(_where, device=True)
    exec("\n".join(lines), names)
    return names["run"]


def _where(low: float, high: float, then: float, otherwise: float) -> float:
    return then if low < high else otherwise
