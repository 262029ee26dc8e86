"""The one replay buffer, for offline data and online experience alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.plugin import Episode, InputError, Task

MAX_IMAGE_BYTES = 1.9e9  # so that a method with two buffers stays under 4 GB


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """A batch whose target is `reward + discount * value(next_observation)`. Observations are frame stacks."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    discount: Tensor
    """γ to the number of steps taken, or zero after a termination. A time limit does not zero it."""

    def sample(self, count: int) -> "Transitions":
        """Rows drawn uniformly, by torch's global generator."""
        rows = torch.randint(len(self.reward), (count,), device=self.reward.device)
        return Transitions(**{name: column.index_select(0, rows) for name, column in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class Windows:
    """Consecutive frames, shaped (batch, length, ...). An episode's first and last frames pad its ends."""

    observation: Tensor
    last_action: Tensor
    """The action that led to each frame, and zeros for an episode's first."""
    step: Tensor
    """Each position's step in its episode: negative before the start."""
    inside: Tensor
    """False where a frame is padding."""


class ReplayBuffer:
    """A ring of rows, each with one frame for every lane (an environment, or a whole dataset).

    An episode of T steps takes T + 1 rows, so every frame is kept once, and frame stacks, n-step returns
    and windows are put together when they are sampled. Sampling uses torch's global generator.

    Images with a valid range are kept as bytes.
    """

    def __init__(self, task: Task, rows: int, lanes: int = 1, device: torch.device | str = "cpu") -> None:
        shape = task.observation_space.shape
        self._pixel_range = task.observation_range if len(shape) == 3 else None
        size = rows * lanes * math.prod(shape) * (1 if self._pixel_range else 4)
        if len(shape) == 3 and size > MAX_IMAGE_BYTES:
            raise InputError(
                f"a buffer of {rows * lanes:,} frames would take {size / 1e9:.1f} GB, "
                f"and the limit is {MAX_IMAGE_BYTES / 1e9:g} GB"
            )

        def column(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros((rows, lanes, *shape), dtype=dtype, device=device)

        self._columns = {
            "observation": column(*shape, dtype=torch.uint8 if self._pixel_range else torch.float32),
            "action": column(dtype=torch.long) if task.discrete else column(task.action_size),
            "reward": column(),
            "terminated": column(dtype=torch.bool),
            "step": column(dtype=torch.long),
            "final": column(dtype=torch.bool),
        }
        self._frames, self._rows, self._lanes, self._device = task.frames, rows, lanes, device
        self._written = 0
        self._starts: Tensor | None = None  # where episodes start, until something is written

    @classmethod
    def from_episodes(
        cls, task: Task, episodes: Sequence[Episode], device: torch.device | str = "cpu"
    ) -> "ReplayBuffer":
        buffer = cls(task, sum(len(episode.observations) for episode in episodes), device=device)
        for episode in episodes:
            steps = np.arange(len(episode.observations))
            values = {
                "observation": buffer._packed(torch.as_tensor(episode.observations)),
                "action": episode.actions,
                "reward": episode.rewards,
                "terminated": (steps == steps[-1] - 1) & episode.terminated,
                "step": steps,
                "final": steps == steps[-1],
            }
            for name, value in values.items():
                buffer._columns[name][buffer._written :][: len(value), 0] = torch.as_tensor(value)
            buffer._written += len(steps)
        return buffer

    def add(
        self, observation: Tensor, action: Tensor, reward: Tensor, terminated: Tensor, step: Tensor, final: Tensor
    ) -> None:
        """Append one row. Where `final`, the frame is an episode's last, and no transition starts from it."""
        values = (self._packed(observation), action, reward, terminated, step, final)
        for column, value in zip(self._columns.values(), values, strict=True):
            column[self._written % self._rows] = value
        self._written += 1
        self._starts = None

    def end_episodes(self) -> None:
        """Cut every running episode at its newest frame, as a time limit would."""
        self._columns["final"][(self._written - 1) % self._rows] = True
        self._starts = None

    def sample(self, count: int, gamma: float, n_step: int = 1) -> Transitions:
        """Uniformly drawn transitions, over `n_step` steps or to their episode's end."""
        return self._transitions(*self._draw(count, self._frames - 1, n_step), gamma, n_step)

    def transitions(self, gamma: float, n_step: int = 1) -> Transitions:
        """Every transition of a buffer that was made from episodes. Sampling from these is far quicker."""
        row, lane = (~self._columns["final"]).nonzero().T
        return self._transitions(row, lane, gamma, n_step)

    def _transitions(self, row: Tensor, lane: Tensor, gamma: float, n_step: int) -> Transitions:
        offsets = torch.arange(n_step, device=self._device)
        ahead, lanes = row[:, None] + offsets, lane[:, None]
        taken = self._get("final", ahead, lanes).cumsum(1) == 0
        steps = taken.sum(1)
        return Transitions(
            observation=self._stack(row, lane),
            action=self._get("action", row, lane),
            reward=(self._get("reward", ahead, lanes) * taken * gamma**offsets).sum(1),
            next_observation=self._stack(row + steps, lane),
            discount=gamma**steps * ~self._get("terminated", row + steps - 1, lane),
        )

    def windows(self, count: int, before: int, after: int, *, starts: bool = False) -> Windows:
        """Windows from `before` frames ahead of a drawn step to `after` frames past it.

        With `starts`, the drawn steps are all first steps of episodes.
        """
        if starts:
            if self._starts is None:
                self._starts = ((self._columns["step"] == 0) & ~self._columns["final"])[: self._written].nonzero()
            rows, lanes = self._starts.T
            chosen = torch.randint(len(rows), (count,), device=self._device)
            row, lane = self._written - 1 - (self._written - 1 - rows[chosen]) % self._rows, lanes[chosen]
        else:
            row, lane = self._draw(count, before + 1, 1)
        row, lane = row[:, None], lane[:, None]
        offsets = torch.arange(-before, after + 1, device=self._device)
        step = self._get("step", row, lane)
        ahead = row + offsets[before:-1]
        left = ((self._get("final", ahead, lane) | (ahead >= self._written - 1)).cumsum(1) == 0).sum(1, True)
        kept = offsets.clamp(-step, left)
        action = self._get("action", row + kept - 1, lane)
        action[step + kept == 0] = 0
        return Windows(
            observation=self._get("observation", row + kept, lane),
            last_action=action,
            step=step + offsets,
            inside=kept == offsets,
        )

    def state_dict(self) -> dict[str, Any]:
        full = self._written >= self._rows  # a slice would be saved with the whole of its storage
        filled = {name: column if full else column[: self._written].clone() for name, column in self._columns.items()}
        return {"written": self._written, "columns": filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._written, self._starts = state["written"], None
        for name, filled in state["columns"].items():
            self._columns[name][: len(filled)] = filled

    def _get(self, name: str, row: Tensor, lane: Tensor) -> Tensor:
        column = self._columns[name]
        index = row % self._rows * self._lanes + lane
        values = column.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
        if name == "observation" and self._pixel_range:
            low, high = self._pixel_range
            values = values.float().div_(255 / (high - low))
            return values.add_(low) if low else values
        return values

    def _packed(self, frames: Tensor) -> Tensor:
        if self._pixel_range is None:
            return frames
        low, high = self._pixel_range
        return ((frames - low) * (255 / (high - low))).round_().clamp_(0, 255)

    def _draw(self, count: int, before: int, after: int) -> tuple[Tensor, Tensor]:
        """Rows from which a transition starts, clear of both the overwritten past and the unwritten future."""
        first = self._written - self._rows + before if self._written > self._rows else 0
        for attempt in range(1, 20):
            tries = (count * 2 * attempt,)
            row = torch.randint(first, max(self._written - after, first + 1), tries, device=self._device)
            lane = torch.randint(self._lanes, tries, device=self._device)
            usable = ~self._get("final", row, lane) & (row + after < self._written)
            if len(chosen := usable.nonzero()[:count, 0]) == count:
                return row[chosen], lane[chosen]
        raise ValueError("the replay buffer holds too few transitions to sample from")

    def _stack(self, row: Tensor, lane: Tensor) -> Tensor:
        if self._frames == 1:
            return self._get("observation", row, lane)
        back = torch.arange(self._frames - 1, -1, -1, device=self._device)
        back = back.minimum(self._get("step", row, lane)[:, None])
        return self._get("observation", row[:, None] - back, lane[:, None]).flatten(1, 2)
