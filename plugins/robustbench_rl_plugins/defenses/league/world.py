"""Environments inside two learned models, which are trusted only as far as they agree.

As in MOPO (Yu et al. 2020), their disagreement is taken off the reward. As in MOReL (Kidambi et al. 2020), too much of
it ends the episode as a failure. Each episode follows its own blend of the two, so that no one model can be exploited.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl.kit import WorldModel, output_of
from robustbench_rl.plugin import InputError, Task

Array = NDArray[Any]

STEPS_PER_INPUT = 500  # the least data, for each dimension of an observation and an action
BLENDS = (-0.5, 1.5)  # the second model's weight
LOST = 4.0  # the disagreement that ends an episode, in stds of the data's steps
FORFEIT = 200  # steps of poor reward that this costs, so that it is no escape where rewards are negative


def modelled(task: Task, models: Sequence[WorldModel], caution: float) -> Task:
    steps, least = int(models[0].transitions), STEPS_PER_INPUT * (len(models[0].mean) + task.action_size)
    if steps < least:
        raise InputError(
            f"the data is too thin to train in a model of {task.env_id}: it has {steps:,} steps, and that needs "
            f"{least:,}. Give it more episodes, or train with world=simulator"
        )
    return replace(task, make_envs=partial(ModelEnvs, task, models, caution), make_practice_envs=None)


class ModelEnvs:
    """Implements `Envs`. It draws from torch's global generator, which a training seeds and saves."""

    def __init__(self, task: Task, models: Sequence[WorldModel], caution: float, count: int) -> None:
        self._task, (self._model, self._other), model = task, models, models[0]
        self._frames, self._blends = model.starts.new_zeros(count, len(model.mean)), model.starts.new_zeros(count, 1)
        self._price = caution * model.reward_std
        self._forfeit = (model.reward_mean - model.reward_std).clamp_max(0) * min(FORFEIT, task.horizon)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        starts, rows = self._model.starts, self._tensor(slots)
        self._frames[rows] = frames = starts[torch.randint(len(starts), rows.shape, device=rows.device)]
        self._blends[rows] = torch.empty_like(frames[:, :1]).uniform_(*BLENDS)
        return frames.numpy(force=True)

    @torch.no_grad()
    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        model, rows = self._model, self._tensor(slots)
        now, action, blend = self._frames[rows], output_of(self._tensor(actions), self._task), self._blends[rows]
        one, other = model(now, action), self._other(now, action)
        mean = one.observation.lerp(other.observation, blend)
        gaps = torch.cat([one.observation - other.observation, mean - mean.clamp(model.low, model.high)], 1)
        doubt = (gaps / model.step_std.repeat(2)).norm(dim=1)  # leaving the data's range counts as disagreeing
        frames = mean.addcmul(one.variance.sqrt(), torch.randn_like(mean))
        ended, lost = model.terminates(frames), doubt > LOST
        self._frames[rows] = frames = frames.clamp(model.low, model.high)
        reward = one.reward.minimum(other.reward) - self._price * doubt.clamp_max(LOST) + self._forfeit * lost
        terminated = (ended | lost).numpy(force=True)
        return frames.numpy(force=True), reward.numpy(force=True), terminated, terminated & False

    def close(self) -> None:
        pass

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self._frames.device)
