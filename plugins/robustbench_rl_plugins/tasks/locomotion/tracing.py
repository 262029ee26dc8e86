"""Arithmetic that writes itself down, as a list of float32 instructions which `vectors` or `threads` compiles.

A program describes one *lane*: it reads the lane's column of a table, and writes to that column. Python's own loops
and plain numbers are worked out while tracing, so a robot's sizes and zeros cost nothing when the program runs.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

Number: TypeAlias = "Value | float"

NEGLIGIBLE = 1e-12  # a factor below this is a zero of the model, but for rounding
WHOLE = 1.5 * 2**23  # adding this to a float32 rounds it to a whole number


class Instruction(NamedTuple):
    operation: str
    target: str
    operands: tuple[str | float, ...]
    """The names of values, and constants."""


class Less(NamedTuple):
    """The only kind of condition."""

    low: Number
    high: Number


class Program:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []

    def emit(self, operation: str, *operands: Number, target: str = "") -> "Value":
        target = target or f"v{len(self.instructions)}"
        named = tuple(each.name if isinstance(each, Value) else float(each) for each in operands)
        self.instructions.append(Instruction(operation, target, named))
        return Value(self, target)

    def read(self, row: int) -> "Value":
        return self.emit("read", row)

    def write(self, row: int, number: Number) -> None:
        self.emit("write", row, number)

    def variable(self, number: Number) -> "Value":
        """A copy, which may be `set` later."""
        return self.emit("copy", number)

    def memory(self, first: float) -> "Value":
        """A variable that is set once, as the program starts, so that it carries over between the turns of a loop."""
        value = self.variable(first)
        self.instructions.insert(0, self.instructions.pop())
        return value

    @contextmanager
    def when(self, condition: Less) -> Iterator[None]:
        """Lanes that run together skip this only if none meets the condition, so it must not harm those that do not.

        What it works out may be used later, under the same condition.
        """
        self.emit("if", *condition)
        yield
        self.emit("end")

    @contextmanager
    def repeat(self, times: int) -> Iterator["Value"]:
        """A loop that is traced once. Its turns count from 1."""
        turn = self.variable(0)
        self.emit("loop")
        turn.set(turn + 1)
        yield turn
        self.continue_if(turn < times)
        self.emit("again")

    def continue_if(self, condition: Less) -> None:
        """Leave the loop, unless one of the lanes that run together meets the condition."""
        self.emit("continue", *condition)


class Value:
    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name

    def set(self, number: Number) -> None:
        self.program.emit("copy", number, target=self.name)

    def __add__(self, other: Number) -> "Value":
        return self if is_zero(other) else self.program.emit("add", self, other)

    def __sub__(self, other: Number) -> "Value":
        return self if is_zero(other) else self.program.emit("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.program.emit("sub", other, self)

    def __mul__(self, other: Number) -> Number:
        return 0.0 if is_zero(other) else self if other == 1 else self.program.emit("mul", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.program.emit("div", other, self)

    def __neg__(self) -> Number:
        return self * -1

    def __lt__(self, other: Number) -> Less:
        return Less(self, other)

    __radd__, __rmul__ = __add__, __mul__


def is_zero(number: Number) -> bool:
    return not isinstance(number, Value) and abs(number) < NEGLIGIBLE


def where(condition: Less, then: Number, otherwise: Number) -> Number:
    low, high = condition
    if isinstance(low, Value):
        return low.program.emit("where", low, high, then, otherwise)
    if isinstance(high, Value):
        return high.program.emit("where", low, high, then, otherwise)
    return then if low < high else otherwise


def smaller(a: Number, b: Number) -> Number:
    return where(Less(a, b), a, b)


def larger(a: Number, b: Number) -> Number:
    return where(Less(b, a), a, b)


def clip(number: Number, low: float, high: float) -> Number:
    return larger(smaller(number, high), low)


def sqrt(number: Number) -> Number:
    return number.program.emit("sqrt", number) if isinstance(number, Value) else math.sqrt(number)


def cos_sin(angle: Number) -> tuple[Number, Number]:
    """From the Taylor series of half the angle, once whole turns are taken out."""
    half = 0.5 * angle - math.pi * (angle * (1 / math.tau) + WHOLE - WHOLE)
    square = half * half
    series: list[Number] = [0.0, 0.0]
    for power in range(12, -1, -1):
        series[power % 2] = series[power % 2] * square + (-1) ** (power // 2) / math.factorial(power)
    cos, sin = series[0], series[1] * half
    return 1 - 2 * sin * sin, 2 * sin * cos
