"""Random numbers for a batch of episodes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Rng:
    """A generator whose draws for one episode do not depend on which other episodes are still running.

    It draws for the whole shard, and returns the rows that are in the batch. So the first axis of every
    shape asked for must be the batch.
    """

    def __init__(self, generator: torch.Generator | Callable[[], torch.Generator], rows: Tensor, size: int) -> None:
        self._source = generator  # a function is called at the first draw, and most steps make none
        self._rows = rows
        self._size = size

    @property
    def _generator(self) -> torch.Generator:
        if not isinstance(self._source, torch.Generator):
            self._source = self._source()
        return self._source

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Standard normal noise."""
        return self._draw(torch.randn, shape)

    def uniform(self, shape: Sequence[int], low: float = 0.0, high: float = 1.0) -> Tensor:
        return self._draw(torch.rand, shape) * (high - low) + low

    def repeat(self, count: int) -> "Rng":
        """The generator for `count` copies of the batch, one after another, each with its own noise."""
        offsets = torch.arange(count, device=self._rows.device)[:, None] * self._size
        return Rng(self._generator, (offsets + self._rows).flatten(), self._size * count)

    def select(self, rows: Tensor) -> "Rng":
        """The generator for some rows of the batch."""
        return Rng(self._generator, self._rows[rows], self._size)

    def _draw(self, sampler: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        if len(shape) == 0 or shape[0] != len(self._rows):
            raise ValueError(f"a draw's first axis is the batch of {len(self._rows)}, not {tuple(shape)}")
        whole = sampler((self._size, *shape[1:]), generator=self._generator, device=self._rows.device)
        return whole.index_select(0, self._rows)
