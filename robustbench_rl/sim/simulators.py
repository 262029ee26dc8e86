"""The boundary between the victim's device and the environments: one transfer each way at each step."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Response
from robustbench_rl.plugin import Task

Array = NDArray[Any]


class NoAction(Exception):
    """The victim's output is not a number."""


class _Copying:
    _envs: Any

    def copy(self, slots: Array, seeds: Sequence[int]) -> Self:
        """Copies of some slots, numbered from 0, if the task is copyable."""
        twin = copy.copy(self)
        twin._envs = self._envs.copy(slots, seeds)
        return twin


class Simulators(_Copying):
    """Environments on the CPU. After a step, its `frames`, `action`, `reward` and `terminated` are there as arrays."""

    def __init__(self, task: Task, count: int, device: torch.device) -> None:
        self._envs, self._discrete, self._device = task.make_envs(count), task.discrete, device

    def reset(self, slots: Array, seeds: Sequence[int]) -> Tensor:
        self.frames = self._envs.reset(slots, seeds)
        return self._send(self.frames)

    def step(self, slots: Array, rows: Tensor, response: Response) -> tuple[Tensor, Array, Array]:
        """The next observations, the rewards, and where episodes have ended. `rows` is `slots` on the device."""
        if self._discrete:  # a policy may rule an action out with a score of minus infinity
            self.action = response.action.masked_fill(response.output.isnan().any(1), -1).cpu().numpy()
            valid = (self.action >= 0).all()
        else:
            self.action = response.action.cpu().numpy()
            valid = np.isfinite(self.action).all()
        if not valid:
            raise NoAction
        self.frames, self.reward, self.terminated, truncated = self._envs.step(slots, self.action)
        _require_finite(np.isfinite(self.reward).all() and np.isfinite(self.frames).all())
        return self._send(self.frames), self.reward, self.terminated | truncated

    def close(self) -> None:
        self._envs.close()

    def _send(self, frames: Array) -> Tensor:
        return torch.from_numpy(np.array(frames, np.float32)).to(self._device)


class DeviceSimulators(_Copying):
    """Environments that are tensors themselves. Only rewards and endings leave the device."""

    def __init__(self, task: Task, count: int, device: torch.device) -> None:
        assert task.make_device_envs
        self._envs, self._discrete, self._device = task.make_device_envs(count, device), task.discrete, device

    def reset(self, slots: Array, seeds: Sequence[int]) -> Tensor:
        return self._envs.reset(torch.as_tensor(slots, device=self._device), seeds).float()

    def step(self, slots: Array, rows: Tensor, response: Response) -> tuple[Tensor, Array, Array]:
        frames, reward, terminated, truncated = self._envs.step(rows, response.action)
        invalid = (response.output.isnan() if self._discrete else ~response.output.isfinite()).any(1)
        finite = reward.isfinite() & frames.isfinite().flatten(1).all(1)
        columns = torch.stack([each.double() for each in (reward, terminated | truncated, invalid, ~finite)])
        rewards, ended, failed, unsound = columns.cpu().numpy()
        if failed.any():
            raise NoAction
        _require_finite(not unsound.any())
        return frames.float(), rewards, ended > 0

    def close(self) -> None:
        self._envs.close()


def _require_finite(finite: object) -> None:
    if not finite:
        raise ComponentError("the environment returned NaN or infinity")
