"""How a task says where its offline data comes from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Episode:
    """T actions and rewards, and T + 1 observations."""

    observations: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[Any]
    terminated: bool
    """True if the last step ended the task, and False if the episode was only cut short."""
    seed: int | None = None


@dataclass(frozen=True, kw_only=True)
class Rollouts:
    """Whole episodes, with sampled actions, until they hold at least `steps` steps."""

    steps: int
    until_return: float | None = None
    """Use the first snapshot whose validation return reaches this. None means the trained agent."""
    ladder: bool = False
    """Use all earlier snapshots too, each for as long as it was the best in training, as in a replay buffer."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A dataset that `collect` builds, under the Minari id `id`, by rolling out an agent."""

    id: str
    agent: str
    parts: tuple[Rollouts, ...]
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class StoredDataset:
    """A dataset that exists already. Weights are keyed by `id`, so it must change when the data does."""

    id: str
    load: Callable[[], Iterable[Episode]]
    describe: Callable[[], str] | None = None
    """Where the data comes from and whom to credit, for cards and results. It is called after `load`."""
