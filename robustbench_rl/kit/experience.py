"""Environments that fill a replay buffer, for learners that train online."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.kit.coach import Scene, perturbed
from robustbench_rl.kit.frames import push
from robustbench_rl.kit.learner import TrainContext
from robustbench_rl.kit.replay import ReplayBuffer, Transitions

BANK = 2**22
MIN_ROWS = 256  # steps kept for each environment, however small the capacity, so that n-step returns fit


class Experience:
    """Several environments, stepped together from training seeds and reset as they finish."""

    _frame: Tensor
    _stack: Tensor
    _step: NDArray[Any]
    _final: NDArray[Any]
    """Where the frame is an episode's last. That environment resets in place of its next step."""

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
        self._scene, self._coach = scene, context.coach if scene else None
        self._noise, self._reward = noise, reward
        self._clean = len(context.task.observation_space.shape) == 3
        self._bank: Tensor | None = None
        self._task, self._seed, self._device = context.task, context.seed, context.device
        self._envs, self._count = context.task.make_envs(envs), envs
        self.buffer = ReplayBuffer(context.task, max(MIN_ROWS, -(-capacity // envs)), envs, context.device)
        self.steps = 0
        """Environment steps taken, over all environments."""
        self._episodes = 0
        self._restart()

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
        if self._coach and self._scene:
            step = torch.tensor(self._step, device=self._device)
            self._stack = perturbed(self._coach, self._scene(self._stack), step)
            self._frame = self._stack[:, -self._frame.shape[1] :]
        action = act(self._stack)
        running, ended = np.flatnonzero(~self._final), np.flatnonzero(self._final)
        frame = np.empty(self._frame.shape, np.float32)
        reward, terminated, final = (np.zeros(self._count, kind) for kind in (np.float32, bool, bool))
        if len(running):
            outcome = self._envs.step(running, action.cpu().numpy()[running])
            frame[running], reward[running], terminated[running], final[running] = outcome
        if len(ended):
            frame[ended] = self._reset(ended)
        if self._coach:
            self._returns += reward
            if len(ended):
                self._coach.episodes_ended(
                    *(torch.tensor(x, device=self._device) for x in (ended, self._returns[ended]))
                )
                self._returns[ended] = 0
        if self._reward:
            reward = self._reward(reward, terminated)
        self.buffer.add(self._frame, action, *map(torch.as_tensor, (reward, terminated, self._step, self._final)))
        self.steps += len(running)
        self._step = np.where(self._final, 0, self._step + 1)
        self._final = final | terminated | (self._step >= self._task.horizon)
        seen = self._observe(frame)
        self._stack = push(self._stack, seen, self._task.frames)
        if len(ended):
            self._stack[ended] = push(None, seen[ended], self._task.frames)

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": self.buffer.state_dict(), "steps": self.steps, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Simulators are not saved, so the episodes that were running are cut short, and new ones start."""
        self.buffer.load_state_dict(state["buffer"])
        self.buffer.end_episodes()
        self.steps, self._episodes = state["steps"], state["episodes"]
        self._restart()

    def _restart(self) -> None:
        self._stack = push(None, self._observe(self._reset(np.arange(self._count))), self._task.frames)
        self._step = np.zeros(self._count, np.int64)
        self._final = np.zeros(self._count, bool)
        self._returns = np.zeros(self._count, np.float32)

    def _observe(self, frames: NDArray[Any]) -> Tensor:
        """Take in the newest frames, and return them as the actor sees them."""
        clean = torch.tensor(frames, dtype=torch.float32, device=self._device)
        seen = clean + self._noise * torch.randn_like(clean) if self._noise else clean
        self._frame = clean if self._clean else seen
        return seen

    def _banked(self, stacks: Tensor) -> Tensor:
        """Noise for each row: a random stretch of one long draw. New draws would cost more than the update."""
        size = stacks[0].numel()
        if self._bank is None:
            generator = torch.Generator().manual_seed(seeds.stream_seed("noise bank", self._seed))
            self._bank = (self._noise * torch.randn(BANK + size, generator=generator)).to(self._device)
        starts = torch.randint(BANK, (len(stacks),), device=self._device)
        return self._bank.unfold(0, size, 1).index_select(0, starts)

    def _reset(self, slots: NDArray[Any]) -> NDArray[Any]:
        episodes = range(self._episodes, self._episodes + len(slots))
        self._episodes += len(slots)
        return self._envs.reset(slots, [seeds.reset_seed(seeds.TRAINING + self._seed, i) for i in episodes])
