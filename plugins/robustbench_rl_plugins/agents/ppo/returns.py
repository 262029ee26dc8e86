"""Advantages, and the running statistics by which observations and rewards are scaled."""

import torch
from torch import Tensor, nn


def generalised_advantages(
    reward: Tensor, values: Tensor, terminated: Tensor, ended: Tensor, gamma: float, lam: float
) -> Tensor:
    """With steps on the first axis, of which `values` has one more (Schulman et al. 2016).

    Where an episode is cut, the value of its last step stands for that of the state that would have followed.
    """
    following = values[:-1].where(ended, values[1:]) * ~terminated
    errors, decay = reward + gamma * following - values[:-1], gamma * lam * ~ended
    found = [torch.zeros_like(errors[0])]
    for error, share in zip(errors.flip(0), decay.flip(0), strict=True):
        found.append(error.addcmul(share, found[-1]))
    return torch.stack(found[1:]).flip(0)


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
