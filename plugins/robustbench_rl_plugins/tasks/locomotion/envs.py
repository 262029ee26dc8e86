"""Hopper, Walker2d and HalfCheetah with only the physics left in the loop over environments.

Observations, rewards and terminations are worked out for the whole batch at once, and equal Gymnasium's bit for bit.
"""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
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


def healthy_limits(env: Any) -> Array:
    """The lower and upper limits of each position and velocity. A robot that reaches one has fallen."""
    limits = np.tile([-np.inf, np.inf], (env.model.nq + env.model.nv, 1))
    limits[2:] = getattr(env, "_healthy_state_range", limits[0])
    limits[1], limits[2] = env._healthy_z_range, np.clip(env._healthy_angle_range, *limits[2])
    return limits.T.copy()


_idle: defaultdict[Any, list[Any]] = defaultdict(list)


class MujocoPhysics:
    """Closing it keeps its simulators for the next batch."""

    def __init__(self, env: Any, count: int) -> None:
        self._model, self._skip, self._spare = env.model, env.frame_skip, _idle[env]
        self._data = [self._spare.pop() if self._spare else mujoco.MjData(env.model) for _ in range(count)]
        self._models = [env.model] * count
        self._controls = [data.ctrl for data in self._data]
        self._views = [(data.qpos, data.qvel) for data in self._data]

    def place(self, slot: int, positions: Array, velocities: Array) -> None:
        data, self._models[slot] = self._data[slot], self._model
        mujoco.mj_resetData(self._model, data)
        data.qpos, data.qvel = positions, velocities
        mujoco.mj_forward(self._model, data)

    def adjust(self, slot: int, physics: Sequence[float]) -> None:
        self._models[slot] = scaled_model(self._model, physics)
        apply_force(self._model, self._data[slot], physics)

    def advance(self, slots: Array, controls: Array) -> None:
        places = slots.tolist()
        for slot, control in zip(places, controls, strict=True):
            self._controls[slot][:] = control
        models, data = ([each[slot] for slot in places] for each in (self._models, self._data))
        step_each(partial(mujoco.mj_step, nstep=self._skip), models, data)

    def read(self, slots: Array) -> Array:
        return np.concatenate([view for slot in slots.tolist() for view in self._views[slot]]).reshape(len(slots), -1)

    def close(self) -> None:
        self._spare += self._data
        self._data = []


class Walkers:
    def __init__(self, env_id: str, count: int) -> None:
        self._env = env = template(env_id)
        self._falls, self._alike = hasattr(env, "_healthy_z_range"), partial(Walkers, env_id)
        self._physics, self._x = MujocoPhysics(env, count), np.zeros(count)
        if self._falls:
            self._low, self._high = healthy_limits(env)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        env, scale = self._env, self._env._reset_noise_scale
        for slot, seed in zip(slots, seeds, strict=True):
            rng, size = np.random.default_rng(seed), env.model.nv
            positions = env.init_qpos + rng.uniform(-scale, scale, env.model.nq)
            noise = rng.uniform(-scale, scale, size) if self._falls else scale * rng.standard_normal(size)
            self._physics.place(slot, positions, env.init_qvel + noise)
        return self._observe(self._read(slots))

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        env, before = self._env, self._x[slots]
        self._physics.advance(slots, actions.astype(np.float64))
        states = self._read(slots)
        reward = env._forward_reward_weight * ((states[:, 0] - before) / env.dt)
        fallen = np.zeros(len(slots), bool)
        if self._falls:
            fallen = ~((self._low < states) & (states < self._high)).all(1)
            reward += env._healthy_reward * ~fallen
        reward -= env._ctrl_cost_weight * np.square(actions).sum(1)
        return self._observe(states), reward, fallen, np.zeros_like(fallen)

    def adjust(self, slots: Array, physics: Array) -> None:
        for slot, row in zip(slots.tolist(), physics.tolist(), strict=True):
            self._physics.adjust(slot, row)

    def copy(self, slots: Array, seeds: Sequence[int]) -> "Walkers":
        """Its contact solver starts afresh, so a copy follows the original only to the solver's tolerance."""
        twin = self._alike(len(slots))
        weakref.finalize(twin, twin._physics.close)
        for slot, state in enumerate(self._physics.read(slots) if len(slots) else ()):
            twin._physics.place(slot, *np.split(state, [self._env.model.nq]))
        twin._x = self._x[slots]
        return twin

    def close(self) -> None:
        self._physics.close()

    def _read(self, slots: Array) -> Array:
        states = self._physics.read(slots)
        self._x[slots] = states[:, 0]
        return states

    def _observe(self, states: Array) -> Array:
        if self._falls:
            speeds = states[:, self._env.model.nq :]
            speeds.clip(-MAX_SPEED, MAX_SPEED, out=speeds)
        return states[:, 1:]
