"""The environments to train in, as tensors on a GPU."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from robustbench_rl.kit import note
from robustbench_rl_plugins.tasks.locomotion import lanes, threads
from robustbench_rl_plugins.tasks.locomotion.envs import template


class DeviceLanes:
    """As `Lanes`. Only the starts of episodes come from the CPU."""

    def __init__(self, env: Any, kernel: Callable[[Tensor], None], states: Tensor) -> None:
        self._env, self._kernel, self.states = env, kernel, states

    def reset(self, slots: Tensor, seeds: Sequence[int]) -> Tensor:
        frames = self.states[slots] = torch.from_numpy(lanes.starts(self._env, seeds)).to(self.states.device)
        return frames

    def step(self, slots: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        size = self.states.shape[1]
        table = self.states.new_empty(2 * size + 2, len(slots))
        table[:size], table[size : size + self._env.model.nu] = self.states[slots].T, actions.detach().T
        self._kernel(table)
        self.states[slots], fallen = table[:size].T, table[-1] > 0
        return table[size:-2].T.contiguous(), table[-2], fallen, torch.zeros_like(fallen)

    def copy(self, slots: Any, seeds: Sequence[int]) -> Self:
        twin = copy.copy(self)
        twin.states = self.states[slots]
        return twin

    def close(self) -> None:
        pass


class Transferred:
    """Environments on the CPU, whose inputs and outputs are tensors on the device."""

    def __init__(self, envs: Any, device: torch.device) -> None:
        self._envs, self._device = envs, device

    def reset(self, slots: Tensor, seeds: Sequence[int]) -> Tensor:
        return torch.as_tensor(self._envs.reset(slots.cpu().numpy(), seeds), device=self._device)

    def step(self, slots: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        outcome = self._envs.step(slots.cpu().numpy(), actions.numpy(force=True))
        return tuple(torch.as_tensor(each, device=self._device) for each in outcome)

    def copy(self, slots: Any, seeds: Sequence[int]) -> "Transferred":
        return Transferred(self._envs.copy(slots, seeds), self._device)

    def close(self) -> None:
        self._envs.close()


def device_walkers(env_id: str, count: int, device: torch.device) -> DeviceLanes | Transferred:
    env, kernel = template(env_id), checked_kernel(env_id, device)
    if kernel is None:
        return Transferred(lanes.practice_walkers(env_id, count), device)
    return DeviceLanes(env, kernel, torch.tensor(lanes.first_state(env), device=device).float().repeat(count, 1))


@cache
def checked_kernel(env_id: str, device: torch.device) -> Callable[[Tensor], None] | None:
    """None if it cannot be built, or disagrees with MuJoCo."""
    env = template(env_id)
    before, actions, after = lanes.trial(env_id)
    note(f"Compiling the physics of {env_id} for the GPU. This is done once in each process.")
    try:
        kernel = threads.kernel(lanes.trace_step(env))
        tried = DeviceLanes(env, kernel, torch.tensor(before, device=device).float())
        tried.step(torch.arange(len(before), device=device), torch.tensor(actions, device=device))
        cause = lanes.disagreement(tried.states.cpu().numpy(), after)
    except (ImportError, RuntimeError) as error:
        cause = f"its CUDA kernel could not be built ({error}). That needs the package cuda-bindings, and NVRTC"
    if cause:
        note(f"The physics of {env_id} stays on the CPU, because {cause}")
    return None if cause else kernel
