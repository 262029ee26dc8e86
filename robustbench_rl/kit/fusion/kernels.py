"""A traced program's values and gradients, compiled by Numba.

Registers lie one after another in a flat array. Each has the shape (batch, width), and room for that width in whole
lines. A step is a row of five numbers: its operation, where its target starts and its width, and the same of its
source. `places` gives each step's constants.
"""

from typing import Any

import numpy as np
from numba import njit

from robustbench_rl.kit.fusion.product import Array, add_product

BIAS, MATRIX, SCALE, SILU, NORM = range(5)
f32 = np.float32


@njit(fastmath=True, error_model="numpy", inline="always")
def _sigmoid(x: Any) -> Any:
    """From Lambert's fraction for tanh(x/4). It is right to float32's rounding and, unlike exp, it vectorises."""
    y = min(max(x / f32(4), f32(-4)), f32(4))
    z = y * y
    above = y * (f32(135135) + z * (f32(17325) + z * (f32(378) + z)))
    below = f32(135135) + z * (f32(62370) + z * (f32(3150) + z * f32(28)))
    return (above + below) * (above + below) / (f32(2) * (above * above + below * below))


@njit(fastmath=True, error_model="numpy", inline="always")
def _moments(x: Array, epsilon: Any) -> tuple[Any, Any]:
    """The mean, and the reciprocal of the std."""
    total = squares = f32(0)
    for j in range(len(x)):
        total += x[j]
    mean = total / f32(len(x))
    for j in range(len(x)):
        squares += (x[j] - mean) * (x[j] - mean)
    return mean, f32(1) / np.sqrt(squares / f32(len(x)) + epsilon)


@njit(fastmath=True, error_model="numpy", cache=True)
def forward(steps: Array, places: Array, constants: Array, values: Array, batch: int) -> None:
    for index in range(len(steps)):
        operation, target, width, source, size = steps[index]
        y, x = values[target * batch : (target + width) * batch], values[source * batch : (source + size) * batch]
        own, rows, sources = constants[places[index] :], y.reshape(batch, width), x.reshape(batch, size)
        if operation == BIAS:
            for i in range(batch):
                for j in range(width):
                    rows[i, j] = own[j]
        elif operation == MATRIX:
            add_product(y, x, own, batch, size, width)
        elif operation == SCALE:
            for i in range(batch):
                for j in range(width):
                    rows[i, j] += own[j] * sources[i, j]
        elif operation == SILU:
            for i in range(len(y)):
                y[i] = x[i] * _sigmoid(x[i])
        else:
            for i in range(batch):
                mean, scale = _moments(sources[i], own[0])
                for j in range(width):
                    rows[i, j] = (sources[i, j] - mean) * scale


@njit(fastmath=True, error_model="numpy", cache=True)
def backward(steps: Array, places: Array, transposed: Array, values: Array, slopes: Array, batch: int) -> None:
    """Add each step's part to the gradient of its source. `slopes` is laid out as `values` is."""
    for index in range(len(steps) - 1, -1, -1):
        operation, target, width, source, size = steps[index]
        dy, dx = slopes[target * batch : (target + width) * batch], slopes[source * batch : (source + size) * batch]
        x, own = values[source * batch : (source + size) * batch], transposed[places[index] :]
        rows, sources = dy.reshape(batch, width), dx.reshape(batch, size)
        if operation == MATRIX:
            add_product(dx, dy, own, batch, width, size)
        elif operation == SCALE:
            for i in range(batch):
                for j in range(width):
                    sources[i, j] += own[j] * rows[i, j]
        elif operation == SILU:
            for i in range(len(dx)):
                gate = _sigmoid(x[i])
                dx[i] += dy[i] * gate * (f32(1) + x[i] * (f32(1) - gate))
        elif operation == NORM:
            for i in range(batch):
                row = x[i * width : (i + 1) * width]
                mean, scale = _moments(row, own[0])
                total = along = f32(0)
                for j in range(width):
                    total += rows[i, j]
                    along += rows[i, j] * (row[j] - mean)
                total, along = total / f32(width), along * scale * scale / f32(width)
                for j in range(width):
                    sources[i, j] += scale * (rows[i, j] - total - (row[j] - mean) * along)
