"""Many CartPoles as one array (Barto, Sutton and Anderson 1983).

Gymnasium's own vector version starts its episodes from one generator, so they depend on the batch. These match
its single environment, seed for seed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
SECONDS_PER_STEP = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)


def starts(seeds: Sequence[int]) -> Array:
    return np.array([np.random.default_rng(seed).uniform(-0.05, 0.05, 4) for seed in seeds])


def advance(xp: Any, states: Any, actions: Any) -> tuple[Any, Any]:
    """The next states, and where the pole has fallen. `xp` is the arrays' library: numpy or torch."""
    _, speed, angle, spin = states.T
    cos, sin, moment = xp.cos(angle), xp.sin(angle), POLE_MASS * HALF_LENGTH
    push = (xp.where(actions == 1, FORCE, -FORCE) + moment * spin**2 * sin) / TOTAL_MASS
    turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
    states = states + SECONDS_PER_STEP * xp.stack([speed, push - moment * turn * cos / TOTAL_MASS, spin, turn], 1)
    return states, (abs(states[:, 0]) > MAX_POSITION) | (abs(states[:, 2]) > MAX_ANGLE)


class CartPoles:
    def __init__(self, count: int) -> None:
        self._states = np.zeros((count, 4))

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        self._states[slots] = starts(seeds)
        return self._states[slots].astype(np.float32)

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        states, fallen = advance(np, self._states[slots], actions)
        self._states[slots] = states
        return states.astype(np.float32), np.ones(len(slots)), fallen, np.zeros_like(fallen)

    def copy(self, slots: Array, seeds: Sequence[int]) -> "CartPoles":
        twin = CartPoles(0)
        twin._states = self._states[slots]
        return twin

    def close(self) -> None:
        pass


class DeviceCartPoles:
    """The same, in tensors."""

    def __init__(self, count: int, device: Any) -> None:
        import torch

        self._torch, self._states = torch, torch.zeros(count, 4, dtype=torch.float64, device=device)

    def reset(self, slots: Any, seeds: Sequence[int]) -> Any:
        self._states[slots] = self._states.new_tensor(starts(seeds))
        return self._states[slots]

    def step(self, slots: Any, actions: Any) -> tuple[Any, Any, Any, Any]:
        states, fallen = advance(self._torch, self._states[slots], actions)
        self._states[slots] = states
        return states, states.new_ones(len(slots)), fallen, self._torch.zeros_like(fallen)

    def copy(self, slots: Any, seeds: Sequence[int]) -> "DeviceCartPoles":
        twin = DeviceCartPoles(0, self._states.device)
        twin._states = self._states[slots]
        return twin

    def close(self) -> None:
        pass
