"""Environments to train in: a whole step of a planar robot as one compiled program, in float32.

The program works on a table with a column for each episode. Its first rows are the state, which is every position but
x and then every velocity, and the actions come next. It replaces those with the next state, observation, reward and
whether the robot has fallen.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import llvmlite
import numpy as np

from robustbench_rl.kit import compile_once, note
from robustbench_rl.plugin import Envs
from robustbench_rl_plugins.tasks.locomotion import dynamics, vectors
from robustbench_rl_plugins.tasks.locomotion.envs import MAX_SPEED, Walkers, can_fall, healthy_limits, template
from robustbench_rl_plugins.tasks.locomotion.planar import Array, robot_of
from robustbench_rl_plugins.tasks.locomotion.tracing import Less, Number, Program, clip, where

DIVERGED = 1e10  # a sum of squares that no robot's state and reward reach unless its simulation has blown up
TRIAL_SEED, TRIAL_STEPS, TOLERANCE = 10**9, 100, 1e-3


def trace_step(env: Any) -> Program:
    model, program = env.model, Program()
    size = model.nq + model.nv - 1
    state = [program.variable(0), *map(program.read, range(size))]  # x starts afresh, and ends as the distance run
    actions = [program.read(size + k) for k in range(model.nu)]
    torques: list[Number] = [0.0] * model.nv
    for k, action in enumerate(actions):
        torques[model.actuator_trnid[k, 0]] += clip(action, *model.actuator_ctrlrange[k]) * model.actuator_gear[k, 0]
    dynamics.advance(program, robot_of(model), state, torques, env.frame_skip)

    falls, fallen = can_fall(env), program.variable(0)
    reward = env._forward_reward_weight / env.dt * state[0] - env._ctrl_cost_weight * sum(a * a for a in actions)
    if falls:
        for value, low, high in zip(state, *healthy_limits(env), strict=True):
            if np.isfinite(low):
                fallen.set(where(Less(low, value), where(value < high, fallen, 1), 1))
        reward += env._healthy_reward * (1 - fallen)
    # Like MuJoCo, put a robot that has diverged back in its first pose.
    sound = Less(sum(each * each for each in (*state, reward)), DIVERGED)
    for row, first in enumerate(first_state(env)):
        kept = where(sound, state[1 + row], first)
        program.write(row, kept)
        program.write(size + row, clip(kept, -MAX_SPEED, MAX_SPEED) if falls and row >= model.nq - 1 else kept)
    program.write(2 * size, where(sound, reward, 0))
    program.write(2 * size + 1, where(sound, fallen, falls))
    return program


def first_state(env: Any) -> Array:
    return np.concatenate([env.init_qpos[1:], env.init_qvel])


def starts(env: Any, seeds: Sequence[int]) -> Array:
    """A state for each seed, drawn as Gymnasium draws its starts. SplitMix64 is the generator, as it needs no loop."""
    rest, speeds = first_state(env), slice(env.model.nq - 1, None)
    steps = np.arange(1, len(rest) + 1, dtype=np.uint64)[:, None] * 0x9E3779B97F4A7C15
    bits = steps + np.asarray(seeds, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor
    high, low = (bits >> 40).astype(np.float32) / 2**24, (bits[speeds] >> 16).astype(np.uint32) << 8
    noise = 2 * high - 1
    if not can_fall(env):  # HalfCheetah's speeds are normal, here by Box and Muller's method
        noise[speeds] = np.sqrt(-2 * np.log1p(-high[speeds])) * np.cos(low.astype(np.float32) * (2 * np.pi / 2**32))
    return (rest[:, None] + env._reset_noise_scale * noise).T.astype(np.float32, order="C")


class Lanes:
    """An episode depends only on its own seed and actions, whichever others are stepped with it."""

    def __init__(self, env: Any, kernel: Callable[[Array], None], count: int) -> None:
        self._env, self._kernel = env, kernel
        self.states = np.tile(first_state(env).astype(np.float32), (count, 1))

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        frames = self.states[slots] = starts(self._env, seeds)
        return frames

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        count, size = len(slots), self.states.shape[1]
        table = np.zeros((2 * size + 2, count + -count % vectors.LANES), np.float32)
        table[:size, :count] = self.states.take(slots, 0).T
        table[size : size + self._env.model.nu, :count] = actions.T
        table[:, count:] = table[:, count - 1 : count]  # the spare lanes then make the last block no slower
        self._kernel(table)
        columns = table[:, :count]
        self.states[slots] = columns[:size].T
        return columns[size:-2].T.copy(), columns[-2].astype(float), columns[-1] > 0, np.zeros(count, bool)

    def copy(self, slots: Array, seeds: Sequence[int]) -> Self:
        twin = copy.copy(self)
        twin.states = self.states[slots]
        return twin

    def close(self) -> None:
        pass


def practice_walkers(env_id: str, count: int) -> Envs:
    kernel = checked_kernel(env_id)
    return Lanes(template(env_id), kernel, count) if kernel else Walkers(env_id, count)


@cache
def checked_kernel(env_id: str) -> vectors.Kernel | None:
    """None if it disagrees with the MuJoCo that is installed: versions differ in how they model contacts."""
    env = template(env_id)
    source = vectors.source(trace_step(env))
    key = source, vectors.processor(), llvmlite.__version__
    kernel = vectors.Kernel(compile_once(f"the physics of {env_id}", key, lambda: vectors.machine_code(source)))
    lanes, (before, actions, after) = Lanes(env, kernel, TRIAL_STEPS), trial(env_id)
    lanes.states[:] = before
    lanes.step(np.arange(TRIAL_STEPS), actions)
    if cause := disagreement(lanes.states, after):
        note(f"Training on {env_id} uses MuJoCo itself, which is far slower, because {cause}.")
        return None
    return kernel


def trial(env_id: str) -> tuple[Array, Array, Array]:
    """A fall in MuJoCo: the state before each step, the action, and the state after it."""
    real, slot = Walkers(env_id, 1), np.arange(1)
    real.reset(slot, [TRIAL_SEED])
    actions = np.random.default_rng(TRIAL_SEED).uniform(-1, 1, (TRIAL_STEPS, template(env_id).model.nu))
    states = [real.states[0, 1:].copy()]
    for action in actions:
        real.step(slot, action[None])
        states.append(real.states[0, 1:].copy())
    return np.array(states[:-1]), actions, np.array(states[1:])


def disagreement(ours: Array, theirs: Array) -> str:
    """A step or two may differ, since rounding can decide the instant at which a contact begins."""
    wrong = np.count_nonzero(~(abs(ours - theirs).max(1) <= TOLERANCE))
    return f"{wrong} of {len(ours)} compiled steps were over {TOLERANCE} away from MuJoCo's" if wrong > 2 else ""
