"""A traced program on a CUDA device, where each lane is a thread. It is written out as C, for NVRTC to compile.

NVRTC and its bindings come with the CUDA builds of torch for Linux.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from robustbench_rl_plugins.tasks.locomotion.tracing import Program

BLOCK = 32  # threads. Small blocks spread a thousand episodes over many of a GPU's processors.
HUGE = 3e38  # C has no literal for infinity

STATEMENTS = {
    "add": "{target} = {0} + {1};",
    "sub": "{target} = {0} - {1};",
    "mul": "{target} = {0} * {1};",
    "div": "{target} = {0} / {1};",
    "sqrt": "{target} = sqrtf({0});",
    "where": "{target} = {0} < {1} ? {2} : {3};",
    "copy": "{target} = {0};",
    "read": "{target} = table[(int) {0} * lanes + lane];",
    "write": "table[(int) {0} * lanes + lane] = {1};",
    "if": "if ({0} < {1}) {{",
    "end": "}}",
    "loop": "for (;;) {{",
    "continue": "if (!({0} < {1})) break;",
    "again": "}}",
}
KERNEL = """
extern "C" __global__ void run(float *table, int lanes) {{
int lane = blockIdx.x * blockDim.x + threadIdx.x;
if (lane >= lanes) return;
{}
}}
"""


def statements(program: Program) -> str:
    """One thread's work on its column `lane` of `table`, which has `lanes` of them."""
    lines = [f"float {name} = 0;" for name in dict.fromkeys(each.target for each in program.instructions)]
    for operation, target, operands in program.instructions:
        words = [x if isinstance(x, str) else f"{max(-HUGE, min(x, HUGE)):.9e}f" for x in operands]
        lines.append(STATEMENTS[operation].format(*words, target=target))
    return "\n".join(lines)


def kernel(program: Program) -> Callable[[Tensor], None]:
    """It takes a contiguous float32 table with a column for each lane."""
    from cuda.bindings import driver, nvrtc

    architecture = "--gpu-architecture=sm_{}{}".format(*torch.cuda.get_device_capability())
    source = _done(*nvrtc.nvrtcCreateProgram(KERNEL.format(statements(program)).encode(), b"physics.cu", 0, [], []))
    _done(*nvrtc.nvrtcCompileProgram(source, 1, [architecture.encode()]))
    binary = b" " * _done(*nvrtc.nvrtcGetCUBINSize(source))
    _done(*nvrtc.nvrtcGetCUBIN(source, binary))
    torch.cuda.synchronize()  # this makes torch's context the current one
    run = _done(*driver.cuModuleGetFunction(_done(*driver.cuModuleLoadData(binary)), b"run"))

    def launch(table: Tensor) -> None:
        if lanes := table.shape[1]:
            shape = math.ceil(lanes / BLOCK), 1, 1, BLOCK, 1, 1
            arguments = (table.data_ptr(), lanes), (ctypes.c_void_p, ctypes.c_int)
            _done(*driver.cuLaunchKernel(run, *shape, 0, torch.cuda.current_stream().cuda_stream, arguments, 0))

    return launch


def _done(status: Any, result: Any = None) -> Any:
    if status:
        raise RuntimeError(status.name)
    return result
