"""A task as it looks from behind some filters, so that any learner can train there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.kit import Filter, Rng, State, StepContext, output_of
from robustbench_rl.kit.policy import map_rows, tensors_in
from robustbench_rl.kit.simulators import Array
from robustbench_rl.plugin import Task


def filtered(task: Task, filters: Sequence[Filter]) -> Task:
    """The filters are on the CPU, and any noise of theirs comes from torch's global generator."""
    return replace(
        task,
        make_envs=partial(_FilteredEnvs, task, filters),
        make_practice_envs=partial(_FilteredEnvs, task.for_practice, filters),
        make_device_envs=None,
        make_device_practice_envs=None,
        copyable=False,
        adjustable=False,
    )


class _FilteredEnvs:
    def __init__(self, task: Task, filters: Sequence[Filter], count: int) -> None:
        self._task, self._filters, self._envs = task, filters, task.make_envs(count)
        self._steps = np.zeros(count, int)
        self._states: list[State] = []
        """Each filter's, with a row for every slot."""

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        self._steps[slots] = 0
        nothing = torch.zeros(len(slots), self._task.action_size)
        return self._estimates(slots, self._envs.reset(slots, seeds), nothing, [None] * len(self._filters))

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        frames, rewards, terminated, truncated = self._envs.step(slots, actions)
        self._steps[slots] += 1
        rows, taken = torch.tensor(slots), output_of(torch.tensor(actions), self._task)
        states = map_rows(lambda x: x.index_select(0, rows), self._states)
        return self._estimates(slots, frames, taken, states), rewards, terminated, truncated

    def close(self) -> None:
        self._envs.close()

    @torch.no_grad()
    def _estimates(self, slots: Array, frames: Array, last_action: Tensor, states: list[State]) -> Array:
        estimate, count = torch.tensor(frames, dtype=torch.float32), len(slots)
        step = min(int(self._steps[slots].max()), self._task.horizon - 1)
        rng = Rng(torch.default_generator, torch.arange(count), count)
        context = StepContext(step=step, last_action=last_action, rng=rng)
        for place, each in enumerate(self._filters):
            estimate, states[place] = each(estimate, states[place], context)
        self._states = self._states or map_rows(lambda x: x.new_zeros(len(self._steps), *x.shape[1:]), states)
        for kept, new in zip(tensors_in(self._states), tensors_in(states), strict=True):
            kept.index_copy_(0, torch.tensor(slots), new)
        return estimate.numpy()
