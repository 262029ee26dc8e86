"""Choosing which copies are worth playing on."""

import numpy as np
import torch
from torch import Tensor

CHEAPEST, DEAREST = 0.1, 2.0  # the range of the judges' weights on the budget that is left


def originals(keys: Tensor, cost: Tensor) -> Tensor:
    """For each row of `keys`, the index of the first row that equals it and costs least."""
    order = cost.argsort(stable=True)
    table = np.ascontiguousarray(keys[order].cpu().numpy())
    whole_rows = table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]  # far quicker than unique along an axis
    _, first, group = np.unique(whole_rows, return_index=True, return_inverse=True)
    return torch.empty_like(order).index_put((order,), order[torch.as_tensor(first[group], device=order.device)])


class Judges:
    """Each place in a beam has its own judge, because no one measure says which future will end worst.

    A judge likes a low value in the victim's eyes, a low return so far, a large budget, and frames that lie far out
    in one direction, each with a weight of its own. The first cares only for the budget, so it keeps the clean future.
    """

    def __init__(self, count: int, frames: Tensor) -> None:
        generator = torch.Generator().manual_seed(0)
        self.directions = torch.randn(frames[0].numel(), count, generator=generator).to(frames)
        price, value, earned = torch.rand(3, count, generator=generator).to(frames)
        self.weights = torch.stack([-2 * value, -earned, CHEAPEST * (DEAREST / CHEAPEST) ** price])

    def choose(self, episode: Tensor, frames: Tensor, value: Tensor, earned: Tensor, budget: Tensor) -> Tensor:
        """True for the futures that are kept. They are in the order of their episodes."""
        _, group, counts = episode.unique_consecutive(return_inverse=True, return_counts=True)

        def mean(x: Tensor) -> Tensor:
            return (x.new_zeros(len(counts), x.shape[1]).index_add(0, group, x) / counts[:, None])[group]

        def standard(x: Tensor) -> Tensor:
            x = x - mean(x)
            return x / (mean(x.square()).sqrt() + 1e-6)

        measures = standard(torch.stack([value, earned, budget / budget.max().clamp_min(1e-30)], 1))
        merit = standard(standard(frames.flatten(1)) @ self.directions) + measures @ self.weights
        merit[:, 0] = budget
        place = torch.arange(len(group), device=group.device) - (counts.cumsum(0) - counts)[group]
        table = merit.new_full((merit.shape[1], len(counts), int(counts.max())), -torch.inf)
        table[:, group, place] = merit.T.nan_to_num()
        taken = torch.zeros_like(table[0], dtype=torch.bool)
        for merits in table:
            taken.scatter_(1, merits.masked_fill(taken, -torch.inf).argmax(1, keepdim=True), True)
        return taken[group, place]
