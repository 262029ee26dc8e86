"""Environments for learners that train on what they have just played."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit.frames import push
from robustbench_rl.kit.learner import Coach, TrainContext
from robustbench_rl.kit.scene import Scene
from robustbench_rl.kit.simulators import Array, NoAction, Simulators
from robustbench_rl.kit.step import Batch, Transition, step
from robustbench_rl.plugin import Task


class TrainingBatch:
    """A batch of episodes from training seeds. Its victim is a learner, whose state is the stack that it last saw."""

    def __init__(self, context: TrainContext[Any], task: Task, envs: int, coach: Coach | None) -> None:
        self._task, self._seed, self._device, self._coach = task, context.seed, context.device, coach
        self.steps = 0
        """Environment steps taken, over all environments."""
        self._episodes = 0
        self._start(Simulators(task, envs, context.device), envs)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Simulators are not saved, so the episodes that were running are cut short, and new ones start."""
        self.steps, self._episodes = state["steps"], state["episodes"]
        self._start(self._batch.envs, len(self._batch.slots))

    def _start(self, envs: Any, count: int) -> None:
        self._batch = Batch.start(envs, self._seeds(count), self._task.horizon)

    def _seeds(self, count: int) -> list[int]:
        self._episodes += count
        return [seeds.reset_seed(seeds.TRAINING + self._seed, i) for i in range(self._episodes - count, self._episodes)]

    def _seen(self, frames: Tensor, scene: Callable[[Tensor], Scene] | None) -> Tensor:
        """The learner's stacks with these frames, as any coach delivers them."""
        batch = self._batch

        def stacked(newest: Tensor) -> Tensor:
            return push(before, newest, self._task.frames, first)

        before, first = batch.victim, batch.first
        if self._coach is None or scene is None:
            return stacked(frames)
        whole = scene(stacked(frames))
        shown = Scene(observation=frames.clone(), policy=lambda x: whole.policy(stacked(x)), obs_std=whole.obs_std)
        delivered = self._coach.perturb(shown, torch.tensor(batch.steps, device=self._device))
        if not isinstance(delivered, Tensor) or delivered.shape != frames.shape:
            raise ComponentError(f"a coach's perturb must return frames of shape {tuple(frames.shape)}")
        return stacked(delivered.detach())

    def _step(self, action: Tensor, stacks: Tensor) -> Transition:
        self.steps += len(action) - int(np.count_nonzero(self._batch.ended))
        try:
            reward, terminated, ended = step(self._batch, lambda _: (action, stacks))
        except NoAction:
            raise ComponentError(f"training diverged: an action is not finite after {self.steps:,} steps") from None
        return Transition(np.array(reward, np.float32), np.array(terminated, bool), ended)

    def _restart(self, chosen: Array) -> None:
        if not len(slots := chosen.nonzero()[0]):
            return
        if self._coach:
            returns = self._batch.returns[slots].astype(np.float32)
            self._coach.episodes_ended(*(torch.tensor(x, device=self._device) for x in (slots, returns)))
        self._batch.restart(chosen, self._seeds(len(slots)))


class Practice(TrainingBatch):
    """The task's practice environments, stepped together from training seeds and reset as soon as they finish.

    Call `observe` and `step` in turn. They call the coach's `perturb` and `episodes_ended`, if there is a coach.
    """

    true: Tensor
    """The stacks of true frames."""
    first: Tensor
    """True where the newest frame is an episode's first."""

    def __init__(self, context: TrainContext[Any], envs: int) -> None:
        self._world = context.coach and context.coach.world
        super().__init__(context, self._world or context.task.for_practice, envs, context.coach)

    def budget(self) -> dict[str, int]:
        """Its steps, for a learner's own `budget`."""
        return {"model_steps" if self._world else "env_steps": self.steps}

    def observe(self, scene: Callable[[Tensor], Scene]) -> Tensor:
        """The frame stacks that the policy sees now. `scene` describes the policy at any such stacks."""
        self._stacks = self.true
        if self._coach:
            with torch.no_grad():
                self._stacks = self._seen(self._batch.frames, scene)
        return self._stacks

    def step(self, action: Tensor) -> tuple[Array, Array, Array]:
        """Take actions in the task's range. Return the rewards, where episodes terminated, and where they ended."""
        batch, outcome = self._batch, self._step(action, self._stacks)
        if self._coach and (cut := self._coach.interrupts()) is not None:
            outcome = outcome._replace(ended=outcome.ended | cut.numpy(force=True))
        self._restart(outcome.ended)
        self.first = self._none if batch.first is None else batch.first
        self.true = push(self.true, batch.frames, self._task.frames, batch.first)
        return outcome

    def _start(self, envs: Any, count: int) -> None:
        super()._start(envs, count)
        self._none = torch.zeros(count, dtype=torch.bool, device=self._device)
        self.first = ~self._none
        self.true = self._stacks = push(None, self._batch.frames, self._task.frames)
