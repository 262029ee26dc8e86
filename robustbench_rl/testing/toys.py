"""A tiny task and policy, on which a component is checked when the user names none."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl.kit import Policy, StepContext
from robustbench_rl.plugin import Episode, StoredDataset, Task

Array = NDArray[Any]

HORIZON, LONG_HORIZON = 12, 300
MOVES = np.array([[1.0, 0.0, 0.5], [0.0, 1.0, -0.5]])


class Drifters:
    """Three numbers, which two controls push about. An episode ends early if they stray far."""

    def __init__(self, count: int, growth: float) -> None:
        self._states, self._growth = np.zeros((count, 3)), growth

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        self._states[slots] = [np.random.default_rng(seed).uniform(-1, 1, 3) for seed in seeds]
        return self._states[slots]

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        controls = np.eye(2)[actions] - 0.5 if actions.ndim == 1 else actions
        states = self._states[slots] = self._growth * self._states[slots] + 0.1 * controls @ MOVES
        return states, -np.abs(states).sum(1), np.abs(states).max(1) > 1.3, np.zeros(len(slots), bool)

    def copy(self, slots: Array, seeds: Sequence[int]) -> "Drifters":
        twin = Drifters(0, self._growth)
        twin._states = self._states[slots]
        return twin

    def close(self) -> None:
        pass


def _random_episodes(discrete: bool, horizon: int, growth: float) -> Iterator[Episode]:
    rng, envs, slot = np.random.default_rng(0), Drifters(1, growth), np.zeros(1, int)
    for seed in range(20):
        actions = rng.integers(2, size=horizon) if discrete else rng.uniform(-1, 1, (horizon, 2))
        first = envs.reset(slot, [seed])
        frames, rewards, *_ = zip(*(envs.step(slot, action[None]) for action in actions), strict=True)
        observations = np.concatenate([first, *frames])
        yield Episode(observations=observations, actions=actions, rewards=np.concatenate(rewards), terminated=False)


def toy_task(*, discrete: bool, long: bool = False) -> Task:
    """In the `long` one the numbers shrink by themselves, so that every episode reaches its horizon."""
    horizon, growth = (LONG_HORIZON, 0.9) if long else (HORIZON, 1.05)
    return Task(
        env_id=("long-" if long else "") + ("discrete-toy" if discrete else "continuous-toy"),
        make_envs=partial(Drifters, growth=growth),
        copyable=True,
        observation_space=Box(-np.inf, np.inf, (3,)),
        action_space=Discrete(2) if discrete else Box(-1, 1, (2,)),
        horizon=horizon,
        dataset=StoredDataset(id="toy", load=partial(_random_episodes, discrete, horizon, growth)),
        defaults={"sigma": 0.1},
        shard_size=6,
    )


def robot_task() -> Task:
    """For faults of the physics. Its joints have damping, and its foot meets the floor within an episode."""
    return Task.from_gymnasium("Hopper-v5", horizon=3 * HORIZON)


class ToyPolicy(Policy):
    """A fixed, smooth policy with a critic, for any task."""

    weight: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        shape = (int(np.prod(task.input_shape)), task.action_size)
        self.register_buffer("weight", torch.randn(shape, generator=torch.Generator().manual_seed(0)) / shape[0] ** 0.5)
        self.obs_std = torch.ones(task.observation_space.shape)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return (observation.flatten(1) @ self.weight).tanh()

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        scores = observation.flatten(1) @ self.weight
        return scores.gather(1, action[:, None]) if action.ndim == 1 else (scores * action).sum(1, keepdim=True)
