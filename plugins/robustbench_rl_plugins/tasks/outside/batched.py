"""The Gymnasium environments that the bundled tasks step as batches, with the same episodes, bit for bit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

Array = NDArray[Any]

ENTRY_POINTS = {
    "Hopper-v5": "gymnasium.envs.mujoco.hopper_v5:HopperEnv",
    "Walker2d-v5": "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv",
    "HalfCheetah-v5": "gymnasium.envs.mujoco.half_cheetah_v5:HalfCheetahEnv",
}


def serves(asked: str, spec: EnvSpec, arguments: Mapping[str, Any]) -> bool:
    """Whether this is one of them as Gymnasium registers it. An id that names a module is not: it may change one."""
    altered = spec.kwargs or spec.additional_wrappers or arguments.keys() - {"max_episode_steps"}
    return asked in ENTRY_POINTS and spec.entry_point == ENTRY_POINTS[asked] and not altered


class TimedWalkers:
    """With the truncations of Gymnasium's `TimeLimit`."""

    def __init__(self, env_id: str, limit: int | None, count: int) -> None:
        from robustbench_rl_plugins.tasks.locomotion.envs import Walkers

        self._walkers, self._limit, self._steps = Walkers(env_id, count), limit or np.inf, np.zeros(count, int)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        self._steps[slots] = 0
        return self._walkers.reset(slots, seeds)

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        frames, rewards, fallen, _ = self._walkers.step(slots, actions)
        steps = self._steps[slots] = self._steps[slots] + 1
        return frames, rewards, fallen, steps >= self._limit

    def adjust(self, slots: Array, physics: Array) -> None:
        self._walkers.adjust(slots, physics)

    def close(self) -> None:
        self._walkers.close()
