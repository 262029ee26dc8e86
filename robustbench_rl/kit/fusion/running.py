"""A trace as a function of tensors, with gradients."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit.fusion import kernels
from robustbench_rl.kit.fusion.product import LINE, ROWS, Array, strips
from robustbench_rl.kit.fusion.tracing import Register, Traced

CHUNK = 4 * ROWS  # rows that are run at once, so that the registers stay in the cache


def _starts(sizes: Iterable[int]) -> list[int]:
    return list(accumulate((size + -size % LINE for size in sizes), initial=0))


def _packed(constants: list[Tensor]) -> tuple[Array, Array]:
    """Where each starts, and all of them in one array. A chain repeats its layers, so those that are equal share."""
    flat = [(strips(each) if each.ndim == 2 else each).detach().numpy().tobytes() for each in constants]
    distinct = {each: torch.from_numpy(np.frombuffer(each, np.float32).copy()) for each in flat}
    places = dict(zip(distinct, _starts(map(len, distinct.values())), strict=False))
    joined = torch.cat([F.pad(each, (0, -len(each) % LINE)) for each in distinct.values()])
    return np.array([places[each] for each in flat]), joined.numpy()


class Program:
    def __init__(self, trace: Traced) -> None:
        self._trace, self._widths = trace, [register.width for register in trace.registers]
        self._starts = _starts(self._widths)
        steps = [(target, *step) for target, each in enumerate(trace.registers) for step in _steps(target, each)]
        self._links = [(target, source) for target, _, source, _ in steps]
        self._steps = np.array([[kind, *self._span(to), *self._span(source)] for to, kind, source, _ in steps])
        self._places, self._constants = _packed([step[-1] for step in steps])
        self._transposed_places, self._transposed = _packed([step[-1].t() for step in steps])
        self._downstream = cache(self._steps_after)

    def __call__(self, *arguments: Any) -> Tensor:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return _FusedCall.apply(self, *tensors)  # type: ignore[no-untyped-call]
        inputs = [x.detach().numpy() for x in tensors]
        starts = range(0, max(1, len(inputs[0])), CHUNK)
        return torch.cat([self.forward([x[start : start + CHUNK] for x in inputs])[0] for start in starts])

    def forward(self, inputs: list[Array]) -> tuple[Tensor, Array]:
        """The output, and all the registers."""
        batch = len(inputs[0])
        values = torch.empty(batch * self._starts[-1], dtype=torch.float32).numpy()  # torch's start on a line
        for register, x in enumerate(inputs):
            self._part(values, register)[:] = x.ravel()
        kernels.forward(self._steps, self._places, self._constants, values, batch)
        return torch.from_numpy(
            self._part(values, self._trace.output).reshape(batch, *self._trace.shape).copy()
        ), values

    def backward(self, values: Array, gradient: Tensor, wanted: tuple[bool, ...]) -> list[Tensor]:
        """The flat gradient of each input. Only those that are wanted are whole."""
        slopes, batch = torch.zeros(len(values)).numpy(), len(gradient)
        self._part(slopes, self._trace.output)[:] = gradient.numpy().ravel()
        kernels.backward(*self._downstream(wanted), self._transposed, values, slopes, batch)
        return [torch.from_numpy(self._part(slopes, register).copy()) for register in range(len(wanted))]

    def _steps_after(self, inputs: tuple[bool, ...]) -> tuple[Array, Array]:
        reached, kept = {register for register, counts in enumerate(inputs) if counts}, []
        for index, (target, source) in enumerate(self._links):
            if source in reached:
                reached.add(target)
                kept.append(index)
        return self._steps[kept], self._transposed_places[kept]

    def _span(self, register: int) -> tuple[int, int]:
        return self._starts[register], self._widths[register]

    def _part(self, values: Array, register: int) -> Array:
        batch = len(values) // self._starts[-1]
        return values[batch * self._starts[register] :][: batch * self._widths[register]]


def _steps(place: int, register: Register) -> Iterator[tuple[int, int, Tensor]]:
    """The operations that fill a register, each with its source and its constants."""
    if register.kind == "affine":
        yield kernels.BIAS, place, register.bias
        for source, matrix in register.terms:
            diagonal = torch.equal(matrix, matrix.diagonal().diag())
            yield (kernels.SCALE, source, matrix.diagonal()) if diagonal else (kernels.MATRIX, source, matrix)
    elif register.kind != "input":
        yield kernels.SILU if register.kind == "silu" else kernels.NORM, register.terms[0].source, register.bias


class _FusedCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, program: Program, *tensors: Tensor) -> Tensor:
        output, context.values = program.forward([x.detach().numpy() for x in tensors])
        context.program, context.shapes = program, [x.shape for x in tensors]
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        found = zip(context.program.backward(context.values, gradient, wanted), context.shapes, wanted, strict=True)
        return None, *(slopes.view(shape) if counts else None for slopes, shape, counts in found)
