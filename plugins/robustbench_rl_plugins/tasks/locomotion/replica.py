"""Environments to train in: MuJoCo's dynamics for a planar robot, compiled, and several times as fast."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from robustbench_rl_plugins.tasks.locomotion.envs import MujocoPhysics, Physics, Walkers, template
from robustbench_rl_plugins.tasks.locomotion.planar import Array, robot_of

TRIAL_STEPS, TOLERANCE = 60, 1e-4

_robot = cache(robot_of)


class ReplicaPhysics:
    def __init__(self, env: Any, count: int) -> None:
        from robustbench_rl_plugins.tasks.locomotion import dynamics

        model, self._advance = env.model, dynamics.advance
        self._robot, self._skip = _robot(model), env.frame_skip
        self._scratch, self._states = dynamics.Scratch.of(self._robot), np.zeros((count, 2 * model.nv))
        self._limits = model.actuator_ctrlrange.T
        self._gears = np.eye(model.nv)[model.actuator_trnid[:, 0]] * model.actuator_gear[:, :1]

    def place(self, slot: int, positions: Array, velocities: Array) -> None:
        self._states[slot] = np.concatenate([positions, velocities])

    def advance(self, slots: Array, controls: Array) -> None:
        torques = controls.clip(*self._limits) @ self._gears
        self._advance(self._robot, self._scratch, self._states, np.array(slots, np.int64), torques, self._skip)

    def read(self, slots: Array) -> Array:
        return self._states[slots]

    def close(self) -> None:
        pass


def practice_walkers(env_id: str, count: int) -> Walkers:
    return Walkers(env_id, count, quickest_physics(env_id))


@cache
def quickest_physics(env_id: str) -> Callable[[Any, int], Physics]:
    """The replica needs Numba, and a MuJoCo that it agrees with: versions differ in how they model contacts."""
    return ReplicaPhysics if find_spec("numba") and _agrees(template(env_id)) else MujocoPhysics


def _agrees(env: Any) -> bool:
    """Whether each step of a fall, from MuJoCo's own state, ends where MuJoCo's does."""
    real, replica, slots = MujocoPhysics(env, 1), ReplicaPhysics(env, 1), np.arange(1)
    real.place(0, env.init_qpos, env.init_qvel)
    errors = []
    for controls in np.random.default_rng(0).uniform(-1, 1, (TRIAL_STEPS, 1, env.model.nu)):
        replica.place(0, *np.split(real.read(slots)[0], 2))
        real.advance(slots, controls)
        replica.advance(slots, controls)
        errors.append(real.read(slots) - replica.read(slots))
    real.close()
    return bool(np.abs(errors).max() < TOLERANCE)
