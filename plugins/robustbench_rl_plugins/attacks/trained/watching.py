"""Keeping what an attack saw and chose during a rollout."""

from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, AttackTrainContext, Trajectories
from robustbench_rl.plugin import BuildContext, Unsupported

LOOK_EPISODES = 8


class Log:
    """Tensors by step, each with the rows that were running then."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []
        self._values: list[tuple[Tensor, ...]] = []

    def add(self, context: AttackContext, *values: Tensor) -> None:
        self._rows.append(context.rows)
        self._values.append(values)

    def columns(self, episodes: int) -> list[Tensor]:
        """Each of the values, of shape (steps, episodes, ...), and zero after an episode's end."""
        rows = _joined(self._rows)
        steps = torch.cat([torch.full_like(each, step) for step, each in enumerate(self._rows)])
        joined = (torch.cat(parts) for parts in zip(*self._values, strict=True))
        return [x.new_zeros(len(self._rows), episodes, *x.shape[1:]).index_put_((steps, rows), x) for x in joined]


class Watcher(Attack):
    """Changes nothing, and keeps what a function makes of each step."""

    def __init__(self, see: Any) -> None:
        self.see, self.seen = see, list[Tensor]()

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        self.seen.append(self.see(observation, context))
        return observation

    def by_step(self) -> Tensor:
        """What it saw of a stream, whose rows stay where they are."""
        return _joined([each[None] for each in self.seen])


def clean_sample(context: AttackTrainContext[Any], see: Any) -> Tensor:
    """`see(observation, context)` at every step of a few unattacked episodes."""
    watcher = Watcher(see)
    context.rollout(watcher, max(LOOK_EPISODES, context.config.episodes // 4), horizon=context.config.horizon)
    return _joined(watcher.seen)


def finished(played: Trajectories, context: AttackTrainContext[Any]) -> Tensor:
    """Where an episode's return is complete: it ended, or reached the task's own time limit."""
    return played.terminated | (played.lengths == context.task.horizon) | (played.lengths < len(played.rewards))


def span(context: BuildContext[Any]) -> int:
    """The most steps in a training episode."""
    return min(context.task.horizon, context.config.horizon)


def _joined(steps: list[Tensor]) -> Tensor:
    if not steps:
        raise Unsupported("the episodes end at their first step, which the paper protocol leaves unattacked")
    return torch.cat(steps)
