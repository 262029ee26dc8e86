"""A traced program on the CPU, where each instruction works on a block of lanes at once.

The vector code is written out for llvmlite, Numba's binding to LLVM. That compiles in a fraction of the time that
Numba takes to find vectors in a loop, and lets a whole block branch or loop together.
"""

import ctypes
import struct
from functools import cache
from itertools import count

import llvmlite.binding as llvm
import numpy as np

from robustbench_rl_plugins.tasks.locomotion.planar import Array
from robustbench_rl_plugins.tasks.locomotion.tracing import Program

LANES = 8  # a wider block skips fewer contacts, and waits longer for its slowest lane
VECTOR, MASK = f"<{LANES} x float>", f"<{LANES} x i1>"


def source(program: Program) -> str:
    """The LLVM function `run(table, width)`, which takes a table of `width` columns, block by block."""
    writer = _Writer()
    for operation, target, operands in program.instructions:
        writer.translate(operation, target, operands)
    # A value stays in a register until the next branch. Only those that are wanted after one are kept in memory.
    body = [line for line, stored in writer.lines if not stored or stored in writer.loaded]
    return "\n".join(
        [
            f"declare {VECTOR} @llvm.sqrt.v{LANES}f32({VECTOR})",
            "define void @run(ptr noalias %table, i64 %width) nounwind {",
            "start:",
            *(f"%{name} = alloca {VECTOR}" for name in sorted(writer.loaded)),
            "br label %block",
            "block:",
            "%first = phi i64 [0, %start], [%next, %finish]",
            "%lanes = getelementptr float, ptr %table, i64 %first",
            *body,
            "br label %finish",
            "finish:",
            f"%next = add i64 %first, {LANES}",
            "%more = icmp slt i64 %next, %width",
            "br i1 %more, label %block, label %done",
            "done:",
            "ret void",
            "}",
        ]
    )


class _Writer:
    def __init__(self) -> None:
        self.lines: list[tuple[str, str]] = []  # each with the name of the value that it stores, if it does
        self.loaded: set[str] = set()
        self._registers: dict[str, str] = {}
        self._open: list[str] = []
        self._numbers = count()

    def translate(self, operation: str, target: str, operands: tuple[str | float, ...]) -> None:
        match operation, [*map(self._operand, operands)]:
            case "add" | "sub" | "mul" | "div", [a, b]:
                self._assign(target, self._new(f"f{operation} contract {VECTOR} {a}, {b}"))
            case "sqrt", [a]:
                self._assign(target, self._new(f"call {VECTOR} @llvm.sqrt.v{LANES}f32({VECTOR} {a})"))
            case "where", [low, high, a, b]:
                self._assign(target, self._new(f"select {MASK} {self._less(low, high)}, {VECTOR} {a}, {VECTOR} {b}"))
            case "copy", [a]:
                self._assign(target, a)
            case "read", _:
                self._assign(target, self._new(f"load {VECTOR}, ptr {self._row(operands[0])}, align 4"))
            case "write", [_, a]:
                self.lines.append((f"store {VECTOR} {a}, ptr {self._row(operands[0])}, align 4", ""))
            case "if", [low, high]:
                self._open.append(target)
                self._branch(f"i1 {self._any(low, high)}, label %{target}.in, label %{target}.out", f"{target}.in")
            case "end", _:
                self._branch(f"label %{self._open[-1]}.out", f"{self._open.pop()}.out")
            case "loop", _:
                self._open.append(target)
                self._branch(f"label %{target}.in", f"{target}.in")
            case "continue", [low, high]:
                self._branch(f"i1 {self._any(low, high)}, label %{target}, label %{self._open[-1]}.out", target)
            case "again", _:
                self._branch(f"label %{self._open[-1]}.in", f"{self._open.pop()}.out")

    def _new(self, expression: str) -> str:
        register = f"%r{next(self._numbers)}"
        self.lines.append((f"{register} = {expression}", ""))
        return register

    def _operand(self, operand: str | float) -> str:
        if not isinstance(operand, str):
            return f"splat (float 0x{struct.pack('>d', np.float32(operand)).hex()})"
        if operand not in self._registers:
            self.loaded.add(operand)
            self._registers[operand] = self._new(f"load {VECTOR}, ptr %{operand}")
        return self._registers[operand]

    def _assign(self, name: str, register: str) -> None:
        self._registers[name] = register
        self.lines.append((f"store {VECTOR} {register}, ptr %{name}", name))

    def _row(self, row: str | float) -> str:
        return self._new(f"getelementptr float, ptr %lanes, i64 {self._new(f'mul i64 %width, {int(row)}')}")

    def _less(self, low: str, high: str) -> str:
        return self._new(f"fcmp olt {VECTOR} {low}, {high}")

    def _any(self, low: str, high: str) -> str:
        return self._new(f"icmp ne i{LANES} {self._new(f'bitcast {MASK} {self._less(low, high)} to i{LANES}')}, 0")

    def _branch(self, destinations: str, label: str) -> None:
        self.lines.append((f"br {destinations}\n{label}:", ""))
        self._registers.clear()


@cache
def processor() -> tuple[str, str, str]:
    """What machine code is compiled for: the system, the processor's name, and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> llvm.TargetMachine:
    system, name, features = processor()
    return llvm.Target.from_triple(system).create_target_machine(name, features, jit=True)


def machine_code(text: str) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


class Kernel:
    def __init__(self, code: bytes) -> None:
        machine = _machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._engine.get_function_address("run"))

    def __call__(self, table: Array) -> None:
        """The table is float32 in C's order, has every row that the program uses, and is a whole number of blocks."""
        if table.size:
            self._run(table.ctypes.data, table.shape[1])
