"""The Gymnasium environments that the bundled tasks step as batches, with the same episodes, bit for bit."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from robustbench_rl.plugin import Envs
from robustbench_rl_plugins.tasks import locomotion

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


def task_fields(env_id: str, limit: int | None) -> dict[str, Any]:
    from robustbench_rl_plugins.tasks.locomotion.envs import Walkers

    return {
        "make_envs": partial(Timed, partial(Walkers, env_id), limit),
        "make_practice_envs": partial(Timed, partial(locomotion.practice_envs, env_id), limit),
        "practice_width": locomotion.PRACTICE_WIDTH,
    }


class Timed:
    """With the truncations of Gymnasium's `TimeLimit`."""

    def __init__(self, make: Callable[[int], Envs], limit: int | None, count: int) -> None:
        self._walkers, self._limit, self._steps = make(count), limit or np.inf, np.zeros(count, int)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        self._steps[slots] = 0
        return self._walkers.reset(slots, seeds)

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        frames, rewards, fallen, _ = self._walkers.step(slots, actions)
        steps = self._steps[slots] = self._steps[slots] + 1
        return frames, rewards, fallen, steps >= self._limit

    def close(self) -> None:
        self._walkers.close()
