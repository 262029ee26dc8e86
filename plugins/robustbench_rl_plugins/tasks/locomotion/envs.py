"""Hopper, Walker2d and HalfCheetah with only the physics left in the loop over environments.

Observations, rewards and terminations are worked out for the whole batch at once, and equal Gymnasium's bit for bit.
"""

from collections.abc import Sequence
from functools import cache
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


class Walkers:
    def __init__(self, env_id: str, count: int) -> None:
        self._env = env = _template(env_id)
        self._falls = hasattr(env, "_healthy_z_range")
        self._data = [mujoco.MjData(env.model) for _ in range(count)]
        self._controls = [data.ctrl for data in self._data]
        self._views = [(data.qpos, data.qvel) for data in self._data]
        self._x = np.zeros(count)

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
        model, frames = env.model, env.frame_skip

        def advance(slot: int, action: Array) -> None:
            self._controls[slot][:] = action
            mujoco.mj_step(model, self._data[slot], frames)

        step_each(advance, slots.tolist(), actions)
        states = self._read(slots)
        reward = env._forward_reward_weight * ((states[:, 0] - before) / env.dt)
        fallen = np.zeros(len(slots), bool)
        if self._falls:
            fallen = ~self._healthy(states)
            reward += env._healthy_reward * ~fallen
        reward -= env._ctrl_cost_weight * np.square(actions).sum(1)
        return self._observe(states), reward, fallen, np.zeros_like(fallen)

    def close(self) -> None:
        pass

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

    def _healthy(self, states: Array) -> Array:
        def within(values: Array, limits: tuple[float, float]) -> Array:
            return (limits[0] < values) & (values < limits[1])

        env = self._env
        healthy = within(states[:, 1], env._healthy_z_range) & within(states[:, 2], env._healthy_angle_range)
        if limits := getattr(env, "_healthy_state_range", None):
            healthy &= within(states[:, 2:], limits).all(1)
        return healthy
