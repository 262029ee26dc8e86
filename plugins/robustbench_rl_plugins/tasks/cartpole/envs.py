"""Many CartPoles as one array (Barto, Sutton and Anderson 1983).

Gymnasium's own vector version starts its episodes from one generator, so they depend on the batch. These match
its single environment, seed for seed.
"""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
SECONDS_PER_STEP = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)


def advance(xp: Any, states: Any, actions: Any) -> tuple[Any, Any]:
    """The next states, and where the pole has fallen. `xp` is the arrays' library: numpy or torch."""
    _, speed, angle, spin = states.T
    cos, sin, moment = xp.cos(angle), xp.sin(angle), POLE_MASS * HALF_LENGTH
    push = (xp.where(actions == 1, FORCE, -FORCE) + moment * spin**2 * sin) / TOTAL_MASS
    turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
    states = states + SECONDS_PER_STEP * xp.stack([speed, push - moment * turn * cos / TOTAL_MASS, spin, turn], 1)
    return states, fallen(states)


def fallen(states: Any) -> Any:
    return (abs(states[..., 0]) > MAX_POSITION) | (abs(states[..., 2]) > MAX_ANGLE)


class CartPoles:
    """In NumPy's arrays or, given a device, in tensors on it."""

    def __init__(self, count: int, device: Any = None) -> None:
        self._xp, self._device = import_module("numpy" if device is None else "torch"), device
        self._states = self._xp.zeros((count, 4), dtype=self._xp.float64, device=device)

    def reset(self, slots: Any, seeds: Sequence[int]) -> Any:
        starts = np.array([np.random.default_rng(seed).uniform(-0.05, 0.05, 4) for seed in seeds])
        self._states[slots] = self._xp.asarray(starts, device=self._device)
        return self._xp.asarray(self._states[slots], dtype=self._xp.float32)

    def step(self, slots: Any, actions: Any) -> tuple[Any, Any, Any, Any]:
        xp = self._xp
        states, ended = advance(xp, self._states[slots], actions)
        self._states[slots] = states
        return xp.asarray(states, dtype=xp.float32), xp.ones_like(states[:, 0]), ended, xp.zeros_like(ended)

    def copy(self, slots: Any, seeds: Sequence[int]) -> "CartPoles":
        twin = CartPoles(0, self._device)
        twin._states = self._states[slots]
        return twin

    def close(self) -> None:
        pass
