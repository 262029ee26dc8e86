"""Hopper, Walker2d and HalfCheetah with only the physics left in the loop over environments.

Observations, rewards and terminations are worked out for the whole batch at once, and equal Gymnasium's bit for bit.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import step_each

Array = NDArray[Any]

MAX_SPEED = 10.0  # Hopper and Walker2d clip the velocities that they observe


@cache
def _template(env_id: str) -> Any:
    """Gymnasium's own environment, for its model and its settings."""
    return gymnasium.make(env_id).unwrapped


def _healthy_limits(env: Any) -> Array:
    """The lower and upper limits of each position and velocity. A robot that reaches one has fallen."""
    limits = np.tile([-np.inf, np.inf], (env.model.nq + env.model.nv, 1))
    limits[2:] = getattr(env, "_healthy_state_range", limits[0])
    limits[1], limits[2] = env._healthy_z_range, np.clip(env._healthy_angle_range, *limits[2])
    return limits.T.copy()


_idle: defaultdict[str, list[Any]] = defaultdict(list)


class Walkers:
    """Closing them keeps their simulators for the next batch."""

    def __init__(self, env_id: str, count: int) -> None:
        self._env = env = _template(env_id)
        self._falls = hasattr(env, "_healthy_z_range")
        self._spare = _idle[env_id]
        self._data = [self._spare.pop() if self._spare else mujoco.MjData(env.model) for _ in range(count)]
        self._controls = [data.ctrl for data in self._data]
        self._views = [(data.qpos, data.qvel) for data in self._data]
        self._x = np.zeros(count)
        if self._falls:
            self._low, self._high = _healthy_limits(env)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        env, scale = self._env, self._env._reset_noise_scale
        for slot, seed in zip(slots, seeds, strict=True):
            rng, data, size = np.random.default_rng(seed), self._data[slot], env.model.nv
            mujoco.mj_resetData(env.model, data)
            data.qpos = env.init_qpos + rng.uniform(-scale, scale, env.model.nq)
            noise = rng.uniform(-scale, scale, size) if self._falls else scale * rng.standard_normal(size)
            data.qvel = env.init_qvel + noise
            mujoco.mj_forward(env.model, data)
        return self._observe(self._read(slots))

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        env, before = self._env, self._x[slots]
        places = slots.tolist()
        for slot, control in zip(places, actions.astype(np.float64), strict=True):
            self._controls[slot][:] = control
        data = [self._data[slot] for slot in places]
        step_each(partial(mujoco.mj_step, env.model), data, [env.frame_skip] * len(data))
        states = self._read(slots)
        reward = env._forward_reward_weight * ((states[:, 0] - before) / env.dt)
        fallen = np.zeros(len(slots), bool)
        if self._falls:
            fallen = ~((self._low < states) & (states < self._high)).all(1)
            reward += env._healthy_reward * ~fallen
        reward -= env._ctrl_cost_weight * np.square(actions).sum(1)
        return self._observe(states), reward, fallen, np.zeros_like(fallen)

    def close(self) -> None:
        self._spare += self._data
        self._data = []

    def _read(self, slots: Array) -> Array:
        """Positions, then velocities."""
        states = np.concatenate([view for slot in slots.tolist() for view in self._views[slot]]).reshape(len(slots), -1)
        self._x[slots] = states[:, 0]
        return states

    def _observe(self, states: Array) -> Array:
        if self._falls:
            speeds = states[:, self._env.model.nq :]
            speeds.clip(-MAX_SPEED, MAX_SPEED, out=speeds)
        return states[:, 1:]
