"""The running statistics by which observations and rewards are scaled."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """The mean and std of all the rows that it has been given."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        for name, size in (("count", ()), ("mean", shape), ("variance", shape)):
            self.register_buffer(name, torch.zeros(size))

    def add(self, rows: Tensor) -> None:
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.variance.lerp_(rows.var(0, correction=0) + (1 - share) * shift.square(), share)
        self.mean += share * shift

    @property
    def std(self) -> Tensor:
        """It is 1 where nothing has varied."""
        return self.variance.sqrt().where(self.variance > 1e-12, 1)
