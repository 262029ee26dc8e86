"""A Gaussian belief about the true frame, and how a reading changes it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

JITTER = 1e-7  # of each variance, which keeps every pivot above zero


class Belief(NamedTuple):
    mean: Tensor
    root: Tensor
    """The covariance is this times its transpose."""

    @property
    def variance(self) -> Tensor:
        return self.root.square().sum(2)


def updated(mean: Tensor, covariance: Tensor, reading: Tensor, noise: Tensor, seen: Tensor) -> Belief:
    """The belief after a reading with that variance, in the sensors where `seen` is 1.

    One factoring does it all. The factor of the joint covariance of the reading and the state holds the gain and the
    new root, and a last row of errors comes out whitened.
    """
    size, prior, seen = mean.shape[1], covariance.double(), seen.double()
    floor = JITTER * prior.diagonal(dim1=1, dim2=2)
    cross = prior * seen[:, None]
    readings = cross * seen[:, :, None] + torch.diag_embed(noise + floor + (1 - seen))
    errors = ((reading - mean) * seen)[:, None]
    rows = torch.cat([readings, cross.mT], 2), torch.cat([cross, prior + torch.diag_embed(floor)], 2)
    factor, last = _factor(torch.cat(rows, 1), F.pad(errors, (0, size)))
    moved = (factor[:, size:, :size] * last[:, :, :size]).sum(2)
    return Belief(mean + moved.float(), factor[:, size:, size:].float())


def _factor(matrix: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor L, and the row times the inverse of L's transpose."""
    if not torch.compiler.is_compiling():
        factor = torch.linalg.cholesky_ex(matrix).L
        return factor, torch.linalg.solve_triangular(factor, row.mT, upper=False).mT
    rest, columns = torch.cat([matrix, row], 1), []  # ONNX has neither operation
    for place in range(matrix.shape[1]):
        column = rest[:, :, place : place + 1]
        columns.append(column := column / column[:, place : place + 1].sqrt())
        rest = rest - column * column[:, :-1].mT
    factor = torch.cat(columns, 2)
    return factor[:, :-1], factor[:, -1:]
