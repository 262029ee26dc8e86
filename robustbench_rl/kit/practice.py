"""Environments for learners that train on what they have just played."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.kit.coach import Scene, perturbed
from robustbench_rl.kit.frames import push, push_or_start
from robustbench_rl.kit.learner import TrainContext


class Practice:
    """The task's practice environments, stepped together from training seeds and reset as soon as they finish.

    Call `observe` and `step` in turn. They call the coach's `perturb` and `episodes_ended`, if there is a coach.
    """

    true: Tensor
    """The stacks of true frames."""
    _seen: Tensor
    first: Tensor
    """True where the newest frame is an episode's first."""

    def __init__(self, context: TrainContext[Any], envs: int) -> None:
        self._task, self._seed, self._device, self._coach = context.task, context.seed, context.device, context.coach
        self._envs, self._slots = context.task.practice_envs(envs), np.arange(envs)
        self.steps = 0
        """Environment steps taken, over all environments."""
        self._episodes = 0
        self._restart()

    @torch.no_grad()
    def observe(self, scene: Callable[[Tensor], Scene]) -> Tensor:
        """The frame stacks that the policy sees now. `scene` describes the policy at any such stacks."""
        if self._coach is None:
            return self.true
        size = self._task.observation_space.shape[0]
        stacks = self._pushed(self._seen, self.true[:, -size:])
        self._seen = perturbed(self._coach, scene(stacks), torch.tensor(self._step, device=self._device))
        return self._seen

    def step(self, action: Tensor) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Take actions in the task's range. Return the rewards, where episodes terminated, and where they ended."""
        frames, reward, terminated, cut = self._envs.step(self._slots, action.cpu().numpy())
        frames = frames.astype(np.float32)
        self.steps += len(frames)
        self._step += 1
        self._returns += reward
        ended = terminated | cut | (self._step >= self._task.horizon)
        if len(slots := np.flatnonzero(ended)):
            if self._coach:
                self._coach.episodes_ended(self._tensor(slots), self._tensor(self._returns[slots]).float())
            frames[slots] = self._reset(slots)
        self.first = self._tensor(ended)
        self.true = self._pushed(self.true, self._tensor(frames))
        return np.array(reward, np.float32), np.array(terminated, bool), ended

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Simulators are not saved, so the episodes that were running are dropped, and new ones start."""
        self.steps, self._episodes = state["steps"], state["episodes"]
        self._restart()

    def _restart(self) -> None:
        self._step, self._returns = np.zeros(len(self._slots), np.int64), np.zeros(len(self._slots))
        self.first = self._tensor(self._step == 0)
        frames = self._tensor(self._reset(self._slots).astype(np.float32))
        self.true = self._seen = push(None, frames, self._task.frames)

    def _pushed(self, stacks: Tensor, frame: Tensor) -> Tensor:
        return push_or_start(stacks, frame, self._task.frames, self.first)

    def _reset(self, slots: NDArray[Any]) -> NDArray[Any]:
        episodes = range(self._episodes, self._episodes + len(slots))
        self._episodes += len(slots)
        self._step[slots] = self._returns[slots] = 0
        return self._envs.reset(slots, [seeds.reset_seed(seeds.TRAINING + self._seed, i) for i in episodes])

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(self._device)
