"""Products of a few rows with a fixed matrix.

BLAS rearranges its matrix at every call, which for a small batch takes longer than the arithmetic. `strips` does that
once.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

Array = NDArray[Any]
LINE = 16  # numbers in a cache line
ROWS = 5  # so many lines of sums, and one of the matrix, fit in a CPU's sixteen vector registers


def strips(matrix: Tensor) -> Tensor:
    """The matrix as `add_product` reads it: cut into strips that are one line wide, the last filled with zeros."""
    return F.pad(matrix, (0, -matrix.shape[1] % LINE)).unflatten(1, (-1, LINE)).transpose(0, 1)


@njit(error_model="numpy", cache=True)
def add_product(y: Array, x: Array, matrix: Array, batch: int, size: int, width: int) -> None:
    """y += x @ matrix, all flat. Up to a line past the end of y is read, and written back as it was."""
    for column in range(0, width, LINE):
        for row in range(0, batch, ROWS):
            rows, columns = min(ROWS, batch - row), min(LINE, width - column)
            _add_tile(y, row * width + column, x, row * size, matrix, column * size, size, width, rows, columns)


def _typed(_: Any, y: Any, y0: Any, x: Any, x0: Any, w: Any, w0: Any, size: Any, width: Any, m: Any, n: Any) -> Any:
    """Three arrays, each with the place where its part starts, and then the sizes of the matrix and of the tile."""
    return types.void(y, y0, x, x0, w, w0, size, width, m, n), _emit


_add_tile: Any = intrinsic(_typed)


def _emit(context: Any, code: Any, signature: Any, arguments: list[Any]) -> None:
    """One tile of the product, in LLVM's terms, because Numba alone would keep the sums in memory."""
    size, width, rows, columns = arguments[6:]
    y, x, matrix = (
        code.gep(context.make_array(signature.args[i])(context, code, arguments[i]).data, [arguments[i + 1]])
        for i in (0, 2, 4)
    )
    whole, line, fast = size.type, ir.VectorType(ir.FloatType(), LINE), ["contract"]

    def spread(value: Any) -> Any:
        first = code.insert_element(ir.VectorType(value.type, LINE)(None), value, whole(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LINE)(None))

    def line_at(array: Any, place: Any) -> Any:
        return code.bitcast(code.gep(array, [place]), line.as_pointer())

    exists = [code.icmp_signed("<", whole(row), rows) for row in range(ROWS)]
    sources = [code.gep(x, [code.mul(size, code.select(exists[row], whole(row), whole(0)))]) for row in range(ROWS)]
    sums = [cgutils.alloca_once_value(code, line(None)) for _ in range(ROWS)]  # type: ignore[no-untyped-call]
    with cgutils.for_range(code, size) as loop:
        weights = code.load(line_at(matrix, code.mul(loop.index, whole(LINE))), align=4)
        for source, total in zip(sources, sums, strict=True):
            term = code.fmul(spread(code.load(code.gep(source, [loop.index]))), weights, flags=fast)
            code.store(code.fadd(code.load(total), term, flags=fast), total)

    lanes = ir.VectorType(ir.IntType(32), LINE)
    inside = code.icmp_signed("<", lanes([*range(LINE)]), spread(code.trunc(columns, lanes.element)))
    for row, total in enumerate(sums):
        with code.if_then(exists[row]):
            target = line_at(y, code.mul(width, whole(row)))
            old = code.load(target, align=4)
            code.store(code.select(inside, code.fadd(old, code.load(total)), old), target, align=4)
