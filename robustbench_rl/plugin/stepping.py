"""Stepping simulators side by side, where the runner has cores to spare for it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


def step_each(function: Callable[[Any, Any], Any], slots: Sequence[Any], actions: Any) -> list[Any]:
    """`function(slot, action)` for every pair, in order. Calls may overlap, so each must touch only its own slot."""
    if (found := _pool.get()) is None:
        return list(map(function, slots, actions))
    pool, count = found
    size = -(-len(slots) // count)

    def part(start: int) -> list[Any]:
        return list(map(function, slots[start : start + size], actions[start : start + size]))

    return [outcome for outcomes in pool.map(part, range(0, len(slots), size)) for outcome in outcomes]


@contextmanager
def threads(count: int) -> Iterator[None]:
    with ThreadPoolExecutor(count) as pool:
        token = _pool.set((pool, count) if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)
