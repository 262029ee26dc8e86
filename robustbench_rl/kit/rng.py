"""Random numbers for a batch of episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from robustbench_rl import seeds

Generators = list[torch.Generator]


class Rng:
    """A generator whose draws for one episode do not depend on which other episodes are in the batch.

    It draws for whole shards of `size` episodes, each from its own generator, and returns the `rows` that are in the
    batch. So the first axis of every shape asked for must be the batch.
    """

    def __init__(
        self, generator: torch.Generator | Generators | Callable[[], Generators], rows: Tensor, size: int
    ) -> None:
        # A function is called at the first draw, and most steps make none.
        self._source = [generator] if isinstance(generator, torch.Generator) else generator
        self._rows = rows
        self._size = size

    @property
    def _generators(self) -> Generators:
        if not isinstance(self._source, list):
            self._source = self._source()
        return self._source

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Standard normal noise."""
        return self._draw(torch.randn, shape)

    def uniform(self, shape: Sequence[int], low: float = 0.0, high: float = 1.0) -> Tensor:
        return self._draw(torch.rand, shape) * (high - low) + low

    def repeat(self, count: int) -> "Rng":
        """The generator for `count` copies of the batch, one after another, each with its own noise."""
        if count == 1:
            return self
        rows, size = self._rows, self._size
        if len(self._generators) > 1:  # each shard grows to hold the copies of its own episodes
            rows = rows.add(rows // size, alpha=size * (count - 1))
        offsets = torch.arange(0, count * size, size, device=rows.device)[:, None]
        return Rng(self._generators, (offsets + rows).flatten(), size * count)

    def select(self, rows: Tensor) -> "Rng":
        """The generator for some rows of the batch."""
        return Rng(self._generators, self._rows[rows], self._size)

    def copy(self) -> "Rng":
        """A separate generator that will make the same draws."""
        copies = [torch.Generator(each.device).set_state(each.get_state()) for each in self._generators]
        return Rng(copies, self._rows, self._size)

    def _draw(self, sampler: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        if len(shape) == 0 or shape[0] != len(self._rows):
            raise ValueError(f"a draw's first axis is the batch of {len(self._rows)}, not {tuple(shape)}")
        parts = [sampler((self._size, *shape[1:]), generator=x, device=self._rows.device) for x in self._generators]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).index_select(0, self._rows)


@dataclass(frozen=True)
class Streams:
    """The random streams of consecutive shards of `size` episodes: one for each shard, step and role."""

    seed: int
    shards: range
    size: int

    def open(self, role: str, step: int, rows: Tensor) -> Rng:
        return Rng(partial(self._generators, role, step, rows.device), rows, self.size)

    def _generators(self, role: str, step: int, device: torch.device) -> Generators:
        keys = (seeds.stream_seed(self.seed, shard, step, role) for shard in self.shards)
        return [torch.Generator(device).manual_seed(key) for key in keys]

    def seed_global(self, role: str, step: int, device: torch.device) -> None:
        """Give code that calls torch.randn, and not its context's generator, one stream for the whole batch."""
        seed = seeds.stream_seed(self.seed, self.shards[0], step, role, "global")
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
