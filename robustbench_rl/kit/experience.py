"""Environments that fill a replay buffer, for learners that train online."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.kit.learner import TrainContext
from robustbench_rl.kit.practice import TrainingBatch
from robustbench_rl.kit.replay import ReplayBuffer, Transitions
from robustbench_rl.kit.scene import Scene

BANK = 2**22
MIN_ROWS = 256  # steps kept for each environment, however small the capacity, so that n-step returns fit


class Experience(TrainingBatch):
    """Several environments, stepped together from training seeds and reset as they finish.

    An episode that has ended is masked for one step, in which its last frame goes into the buffer.
    """

    def __init__(
        self,
        context: TrainContext[Any],
        *,
        envs: int,
        capacity: int,
        noise: float = 0.0,
        reward: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]] | None = None,
        scene: Callable[[Tensor], Scene] | None = None,
    ) -> None:
        """With `noise`, the actor sees each frame with Gaussian noise of that std, and so does `sample`.

        The buffer keeps vectors as the actor saw them. It keeps images clean, and they get new noise when they are
        sampled. `reward` maps the environments' rewards and terminations to the rewards to train on.

        `scene` describes the policy at any frame stacks. With it, the context's coach hears of episodes that end, and
        perturbs each frame before the actor and the buffer get it.
        """
        super().__init__(context, context.task, envs, context.coach if scene else None)
        self._scene, self._noise, self._reward = scene, noise, reward
        self._clean = len(context.task.observation_space.shape) == 3
        self._bank: Tensor | None = None
        self.buffer = ReplayBuffer(context.task, max(MIN_ROWS, -(-capacity // envs)), envs, context.device)

    def sample(self, count: int, gamma: float, n_step: int = 1) -> Transitions:
        """Transitions from the buffer, with the noise on them."""
        batch = self.buffer.sample(count, gamma, n_step)
        if self._clean and self._noise:
            for stacks in (batch.observation, batch.next_observation):
                stacks += self._banked(stacks).view_as(stacks)
        return batch

    @torch.no_grad()
    def step(self, act: Callable[[Tensor], Tensor]) -> None:
        """Advance every environment. `act` maps frame stacks to actions (indices, if discrete)."""
        frame, steps, final = self._batch.frames, self._batch.steps, self._batch.ended
        stacks = self._seen(frame + self._noise * torch.randn_like(frame) if self._noise else frame, self._scene)
        action = act(stacks)
        reward, terminated, _ = self._step(action, stacks)
        if self._coach or not self._clean:
            frame = stacks[:, -frame.shape[1] :]
        if self._reward:
            reward = self._reward(reward, terminated)
        self.buffer.add(frame, action, *map(torch.as_tensor, (reward, terminated, steps, final)))
        self._restart(final)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"buffer": self.buffer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self.buffer.end_episodes()
        super().load_state_dict(state)

    def _banked(self, stacks: Tensor) -> Tensor:
        """Noise for each row: a random stretch of one long draw. New draws would cost more than the update."""
        size = stacks[0].numel()
        if self._bank is None:
            generator = torch.Generator().manual_seed(seeds.stream_seed("noise bank", self._seed))
            self._bank = (self._noise * torch.randn(BANK + size, generator=generator)).to(self._device)
        starts = torch.randint(BANK, (len(stacks),), device=self._device)
        return self._bank.unfold(0, size, 1).index_select(0, starts)
