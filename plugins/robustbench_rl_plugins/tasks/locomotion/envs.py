"""Hopper, Walker2d and HalfCheetah with only the physics left in the loop over environments.

Observations, rewards and terminations are worked out for the whole batch at once, and equal Gymnasium's bit for bit.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from threading import get_ident
from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import apply_force, scaled_model, step_each

Array = NDArray[Any]

MAX_SPEED = 10.0  # Hopper and Walker2d clip the velocities that they observe


@cache
def template(env_id: str) -> Any:
    """Gymnasium's own environment, for its model and its settings."""
    return gymnasium.make(env_id).unwrapped


def can_fall(env: Any) -> bool:
    return hasattr(env, "_healthy_z_range")


def healthy_limits(env: Any) -> Array:
    """The lower and upper limits of each position and velocity. A robot that reaches one has fallen."""
    limits = np.tile([-np.inf, np.inf], (env.model.nq + env.model.nv, 1))
    limits[2:] = getattr(env, "_healthy_state_range", limits[0])
    limits[1], limits[2] = env._healthy_z_range, np.clip(env._healthy_angle_range, *limits[2])
    return limits.T.copy()


@lru_cache(maxsize=256)
def _simulator(model: Any, thread: int) -> tuple[Any, list[memoryview]]:
    """A thread's own, and all of it that a robot's next step depends on. Memory views copy quicker than arrays."""
    data = mujoco.MjData(model)
    parts = data.qpos, data.qvel, data.qacc_warmstart, data.ctrl, data.xfrc_applied.reshape(-1)
    return data, [part.data for part in parts]


class Walkers:
    """Each robot is a row of numbers, which is loaded into a shared simulator for its step.

    A simulator for each would take half a megabyte, and push the others out of the processor's cache.
    """

    def __init__(self, env_id: str, count: int) -> None:
        self._env_id, self._env = env_id, template(env_id)
        self._model, self._skip = self._env.model, self._env.frame_skip
        self._limits = healthy_limits(self._env) if can_fall(self._env) else None
        ends = np.cumsum([len(part) for part in _simulator(self._model, get_ident())[1]]).tolist()
        self._rows, self._models = np.zeros((count, ends[-1])), [self._model] * count
        parts = np.split(self._rows, ends[:-1], axis=1)
        self._parts = [[part[slot].data for part in parts] for slot in range(count)]
        *_, self._controls, self._forces = parts
        self.states = self._rows[:, : ends[1]]
        """Positions, then velocities."""

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        env, model, scale = self._env, self._model, self._env._reset_noise_scale
        data, parts = _simulator(model, get_ident())
        for slot, seed in zip(slots, seeds, strict=True):
            rng = np.random.default_rng(seed)
            mujoco.mj_resetData(model, data)
            data.qpos = env.init_qpos + rng.uniform(-scale, scale, model.nq)
            noise = rng.uniform(-scale, scale, model.nv) if can_fall(env) else scale * rng.standard_normal(model.nv)
            data.qvel = env.init_qvel + noise
            mujoco.mj_forward(model, data)
            self._rows[slot], self._models[slot] = np.concatenate(parts), model
        return self._observe(self.states[slots])

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        env, before, places = self._env, self.states[slots, 0], slots.tolist()
        self._controls[slots] = actions
        step_each(self._advance, places, [self._models[slot] for slot in places])
        states, fallen = self.states[slots], np.zeros(len(slots), bool)
        reward = env._forward_reward_weight * ((states[:, 0] - before) / env.dt)
        if self._limits is not None:
            fallen = ~((self._limits[0] < states) & (states < self._limits[1])).all(1)
            reward += env._healthy_reward * ~fallen
        reward -= env._ctrl_cost_weight * np.square(actions).sum(1)
        return self._observe(states), reward, fallen, np.zeros(len(slots), bool)

    def adjust(self, slots: Array, physics: Array) -> None:
        data, parts = _simulator(self._model, get_ident())
        for slot, row in zip(slots.tolist(), physics.tolist(), strict=True):
            apply_force(self._model, data, row)
            self._models[slot], self._forces[slot] = scaled_model(self._model, row), parts[-1]

    def copy(self, slots: Array, seeds: Sequence[int]) -> "Walkers":
        """A copy has the usual physics, whatever the original's was adjusted to."""
        twin = Walkers(self._env_id, len(slots))
        twin._rows[:], twin._forces[:] = self._rows[slots], 0
        return twin

    def close(self) -> None:
        pass

    def _advance(self, slot: int, model: Any) -> None:
        data, (positions, velocities, guess, controls, forces) = _simulator(self._model, get_ident())
        positions[:], velocities[:], guess[:], controls[:], forces[:] = own = self._parts[slot]
        mujoco.mj_step(model, data, self._skip)
        own[0][:], own[1][:], own[2][:] = positions, velocities, guess

    def _observe(self, states: Array) -> Array:
        if self._limits is not None:
            speeds = states[:, self._model.nq :]
            speeds.clip(-MAX_SPEED, MAX_SPEED, out=speeds)
        return states[:, 1:]
