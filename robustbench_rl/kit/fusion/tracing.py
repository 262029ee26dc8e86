"""Reading a function off as a list of affine maps and activations.

Every argument, product and activation gets a register. The function is run once, on a batch in which row 0 stands for
all registers at zero, and each other row for one of their numbers at 1. Joins, slices, sums and scalings are affine, so
they run as they are, and the rows of what they give are its coefficients.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

ROWS = (2_003, 14_009, 28_001)
"""The batches that are tried. They are prime, so that no constant is taken for one. A larger network gains little."""
AFFINE = {
    *("add", "sub", "mul", "div", "neg", "cat", "stack", "clone", "detach", "alias"),
    *("view", "_unsafe_view", "expand", "select", "slice", "squeeze", "unsqueeze", "t", "transpose", "permute"),
}


class Unfusable(Exception):
    pass


class _Full(Unfusable):
    pass


class Term(NamedTuple):
    source: int
    matrix: Tensor


@dataclass(frozen=True)
class Register:
    kind: str
    """One of input, affine, silu and norm."""
    width: int
    terms: list[Term] = field(default_factory=list)
    """What an affine register sums, besides its bias. An activation has one term, whose matrix is not used."""
    bias: Tensor = field(default_factory=lambda: torch.zeros(0))
    """For a norm, this is its ε."""

    def same(self, other: "Register") -> bool:
        if (self.kind, [term.source for term in self.terms]) != (other.kind, [term.source for term in other.terms]):
            return False
        pairs = zip(self.terms, other.terms, strict=True)
        return torch.equal(self.bias, other.bias) and all(torch.equal(a.matrix, b.matrix) for a, b in pairs)


class Traced(NamedTuple):
    registers: list[Register]
    """The tensor arguments come first."""
    output: int
    shape: torch.Size
    """Of one row of the output."""


def trace(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Traced:
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    if len({x.shape[:1] for x in tensors}) != 1 or any(x.dtype != torch.float32 or not x.ndim for x in tensors):
        raise Unfusable
    for rows in ROWS:
        with suppress(_Full):
            tracer = _Tracer(rows)
            symbols = [tracer.argument(x.shape[1:]) if isinstance(x, Tensor) else x for x in arguments]
            with tracer:
                output = function(*symbols)
            if not isinstance(output, Tensor) or output.shape[:1] != (rows,):
                raise Unfusable
            if (last := tracer.holding(output.reshape(rows, -1))) < len(tensors):  # it does nothing
                raise Unfusable
            return Traced(tracer.registers, last, output.shape[1:])
    raise Unfusable


class _Tracer(TorchDispatchMode):
    def __init__(self, rows: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.rows, self.registers, self._starts = rows, list[Register](), [1]

    def argument(self, shape: torch.Size) -> Tensor:
        return self._basis(self._add(Register("input", shape.numel()))).view(-1, *shape)

    def holding(self, value: Tensor) -> int:
        """A register that equals a value of shape (rows, width)."""
        terms, width = self._terms(value), value.shape[1]
        if len(terms) == 1 and not value[0].any() and torch.equal(terms[0].matrix, torch.eye(width)):
            return terms[0].source
        return self._add(Register("affine", width, terms, value[0].clone()))

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = operation.overloadpacket.__name__, options or {}
        flat = [x for each in arguments for x in (each if isinstance(each, list) else [each])]
        varies = [isinstance(x, Tensor) and x.numel() > 0 and x.numel() % self.rows == 0 for x in flat]
        if torch.Tag.nondeterministic_seeded in operation.tags:
            raise Unfusable
        if not any(varies) or (name in AFFINE and not (name in ("mul", "div") and all(varies))):
            return operation(*arguments, **options)
        if (name, varies) in (("mm", [True, False]), ("addmm", [False, True, False])) and not options:
            product = self._each_position(arguments[-2], lambda x: self._product(x, *reversed(arguments)))
            return product.flatten(0, -2)
        if name == "silu":
            return self._each_position(arguments[0], lambda x: self._activation("silu", x))
        if name == "native_layer_norm" and len(arguments[1]) == 1 and sum(varies) == 1:
            value, _, weight, bias, epsilon = arguments
            value = self._each_position(value, lambda x: self._activation("norm", x, epsilon))
            return value * (1 if weight is None else weight) + (0 if bias is None else bias), value[:0], value[:0]
        raise Unfusable

    def _each_position(self, value: Tensor, register: Callable[[Tensor], int]) -> Tensor:
        """Apply a map along the last axis, with a register for each place on the others."""
        places = value.reshape(self.rows, -1, value.shape[-1]).unbind(1)
        return torch.stack([self._basis(register(x)) for x in places], 1).view(*value.shape[:-1], -1)

    def _product(self, value: Tensor, matrix: Tensor, _: Tensor, bias: Tensor | float = 0.0) -> int:
        terms = [Term(source, part @ matrix) for source, part in self._terms(value)]
        return self._add(Register("affine", matrix.shape[1], terms, (value[0] @ matrix + bias).flatten()))

    def _activation(self, kind: str, value: Tensor, epsilon: float = 0.0) -> int:
        terms = [Term(self.holding(value), torch.zeros(0))]
        return self._add(Register(kind, value.shape[1], terms, torch.tensor([epsilon])))

    def _terms(self, value: Tensor) -> list[Term]:
        slopes = value[: self._starts[-1]] - value[0]
        moved = slopes.numpy()
        spans = enumerate(map(slice, self._starts, self._starts[1:]))
        return [Term(source, slopes[span].clone()) for source, span in spans if moved[span].any()]

    def _add(self, register: Register) -> int:
        """Whatever is computed twice gets one register."""
        for place, old in enumerate(self.registers):
            if register.kind != "input" and old.same(register):
                return place
        self.registers.append(register)
        self._starts.append(self._starts[-1] + register.width)
        if self._starts[-1] > self.rows:
            raise _Full
        return len(self.registers) - 1

    def _basis(self, register: int) -> Tensor:
        basis = torch.zeros(self.rows, self.registers[register].width)
        basis[self._starts[register] :].diagonal().fill_(1)
        return basis
