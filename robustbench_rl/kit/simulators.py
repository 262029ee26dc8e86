"""The boundary between the victim's device and the environments: one transfer each way at each step."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.plugin import Task

Array = NDArray[Any]

NO_CHOICE = -(2**31)


class NoAction(Exception):
    """An action is not a number. Among discrete ones, `NO_CHOICE` stands for that."""


class _Boundary:
    _envs: Any
    _device: torch.device

    def action_masks(self, slots: Array) -> Tensor:
        """What each slot allows now, if the task is masked."""
        return torch.as_tensor(self._envs.action_masks(slots), device=self._device) != 0

    def adjust(self, slots: Array, physics: Array) -> None:
        """Give each slot its row of physics, if the task is adjustable."""
        self._envs.adjust(slots, physics)

    def copy(self, slots: Array, seeds: Sequence[int]) -> Self:
        """Copies of some slots, numbered from 0, if the task is copyable."""
        twin = copy.copy(self)
        twin._envs = self._envs.copy(slots, seeds)
        return twin


class Simulators(_Boundary):
    """Environments on the CPU. After a step, its `frames` and `action` are there as arrays."""

    def __init__(self, task: Task, count: int, device: torch.device) -> None:
        self._envs, self._discrete, self._device = task.make_envs(count), bool(task.choices), device
        self._bounds = _bounds(task)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Tensor:
        self.frames = self._envs.reset(slots, seeds)
        return self._send(self.frames)

    def step(self, slots: Array, rows: Tensor, action: Tensor) -> tuple[Tensor, Array, Array, Array]:
        """The next frames, the rewards, and where episodes terminated or were cut. `rows` is `slots` on the device."""
        self.action = action.cpu().numpy()
        if not _all(self.action != NO_CHOICE if self._discrete else np.isfinite(self.action)):
            raise NoAction
        if self._bounds:
            self.action = self.action.clip(*self._bounds)
        self.frames, reward, terminated, truncated = self._envs.step(slots, self.action)
        _require_finite(_all(np.isfinite(reward)) and _all(np.isfinite(self.frames)))
        return self._send(self.frames), reward, terminated, truncated

    def close(self) -> None:
        self._envs.close()

    def _send(self, frames: Array) -> Tensor:
        return torch.from_numpy(np.array(frames, np.float32)).to(self._device)


class DeviceSimulators(_Boundary):
    """Environments that are tensors themselves. Only rewards and endings leave the device."""

    def __init__(self, task: Task, count: int, device: torch.device) -> None:
        assert task.make_device_envs
        self._envs, self._discrete, self._device = task.make_device_envs(count, device), bool(task.choices), device
        self._bounds = [torch.tensor(end, device=device) for end in _bounds(task)]

    def reset(self, slots: Array, seeds: Sequence[int]) -> Tensor:
        return self._envs.reset(torch.as_tensor(slots, device=self._device), seeds).float()

    def step(self, slots: Array, rows: Tensor, action: Tensor) -> tuple[Tensor, Array, Array, Array]:
        invalid = (action == NO_CHOICE if self._discrete else ~action.isfinite()).reshape(len(action), -1).any(1)
        action = action.clamp(*self._bounds) if self._bounds else action
        frames, reward, *endings = self._envs.step(rows, action.clamp_min(0) if self._discrete else action)
        finite = reward.isfinite() & frames.isfinite().flatten(1).all(1)
        columns = torch.stack([each.double() for each in (reward, *endings, invalid, ~finite)])
        rewards, terminated, truncated, failed, unsound = columns.cpu().numpy()
        if failed.any():
            raise NoAction
        _require_finite(not unsound.any())
        return frames.float(), rewards, terminated > 0, truncated > 0

    def close(self) -> None:
        self._envs.close()


def _bounds(task: Task) -> list[Array]:
    """The lowest and highest actions, if the task clips to them."""
    space: Any = task.action_space
    ends = (
        [end.astype(np.float32) for end in (space.low, space.high)] if task.clips_actions and not task.choices else []
    )
    # One bound for all dimensions clips a wide batch several times as quickly as a row of them.
    return [end[:1] for end in ends] if all((end == end[0]).all() for end in ends) else ends


def _all(values: Array) -> bool:
    return bool(np.count_nonzero(values) == values.size)  # several times as quick as `all`, on a small array


def _require_finite(finite: object) -> None:
    if not finite:
        raise ComponentError("the environment returned NaN or infinity")
