"""highway-fast-v0's starts, actions, observations and rewards, over batched traffic."""

from collections.abc import Sequence

import numpy as np

from robustbench_rl_plugins.tasks.highway.traffic import (
    LANE_WIDTH,
    LANES,
    LENGTH,
    MAX_SPEED,
    SPEED_LIMIT,
    Array,
    Traffic,
)

CARS, SEEN, TICKS = 21, 4, 5
OBSERVED = 5 * (1 + SEEN)  # presence, x, y and both velocities, of the agent and of the nearest cars relative to it
ACTIONS = 5
LEFT, IDLE, RIGHT, FASTER, SLOWER = range(ACTIONS)
SLOWEST, GEAR = 20.0, 5.0  # the agent's target speeds are 20, 25 and 30
SIGHT = 5 * MAX_SPEED
RANGES = np.array([SIGHT, LANES * LANE_WIDTH, 2 * MAX_SPEED, 2 * MAX_SPEED])
CRASH_REWARD, LANE_REWARD, SPEED_REWARD = -1.0, 0.1, 0.4


def _start(seed: int) -> list[tuple[float, float, float, float]]:
    """Each car's lane, position, speed and exponent, drawn in highway-env's order."""
    rng, cars, x = np.random.default_rng(seed), [], 0.0
    for car in range(CARS):
        lane = rng.integers(LANES)
        speed = rng.uniform(0.7 * SPEED_LIMIT, 0.8 * SPEED_LIMIT) if car else SLOWEST + GEAR
        gap = (1 if car else 1.5) * (12 + speed) * np.exp(-LANES / 8)
        x = (x if car else 3 * gap) + gap * rng.uniform(0.9, 1.1)
        cars.append((float(lane), x, speed, rng.uniform(3.5, 4.5) if car else 4.0))
    return cars


def _traffic(starts: Array) -> Traffic:
    lane, x, speed, exponent = np.moveaxis(starts, 2, 0).copy()
    return Traffic(
        x=x,
        y=LANE_WIDTH * lane,
        heading=np.zeros_like(x),
        speed=speed,
        target_speed=speed.copy(),
        target_lane=lane.astype(np.int64),
        exponent=exponent,
        timer=(x + LANE_WIDTH * lane) * np.pi % 1,
        crashed=np.zeros(x.shape, bool),
        struck=np.zeros(x.shape, bool),
        push=np.zeros((*x.shape, 2)),
    )


class Highways:
    def __init__(self, count: int) -> None:
        self._traffic = _traffic(np.zeros((count, CARS, 4)))

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        traffic = _traffic(np.array([_start(seed) for seed in seeds]))
        self._traffic.put(slots, traffic)
        return _observe(traffic)

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        traffic = self._traffic.roads(slots)
        lane, speed, y = traffic.target_lane[:, 0], traffic.speed[:, 0], traffic.y[:, 0]
        wanted = (lane + (actions == RIGHT) - (actions == LEFT)).clip(0, LANES - 1)
        np.copyto(lane, wanted, where=np.abs(y - LANE_WIDTH * wanted) <= 2 * LANE_WIDTH)
        gear = (np.rint((speed - SLOWEST) / GEAR).clip(0, 2) + (actions == FASTER) - (actions == SLOWER)).clip(0, 2)
        np.copyto(traffic.target_speed[:, 0], SLOWEST + GEAR * gear, where=actions >= FASTER)
        for _ in range(TICKS):
            traffic.tick()
        self._traffic.put(slots, traffic)

        crashed = traffic.crashed[:, 0]
        pace = ((speed * np.cos(traffic.heading[:, 0]) - SLOWEST) / (2 * GEAR)).clip(0, 1)
        reward = CRASH_REWARD * crashed + LANE_REWARD * lane / (LANES - 1) + SPEED_REWARD * pace
        reward = (reward - CRASH_REWARD) / (LANE_REWARD + SPEED_REWARD - CRASH_REWARD)
        on_road = np.abs(y - LANE_WIDTH * traffic.lane[:, 0]) <= LANE_WIDTH / 2
        return _observe(traffic), reward * on_road, crashed, np.zeros_like(crashed)

    def copy(self, slots: Array, seeds: Sequence[int]) -> "Highways":
        """Nothing is random once an episode has begun."""
        twin = Highways(0)
        twin._traffic = self._traffic.roads(slots)
        return twin

    def close(self) -> None:
        pass


def _observe(traffic: Traffic) -> Array:
    velocity = traffic.speed * np.cos(traffic.heading), traffic.speed * np.sin(traffic.heading)
    states = np.stack([traffic.x, traffic.y, *velocity], 2)
    own, others = states[:, :1], states[:, 1:] - states[:, :1]
    visible = (np.hypot(others[..., 0], others[..., 1]) < SIGHT) & (others[..., 0] > -2 * LENGTH)
    nearest = np.arange(len(states))[:, None], np.where(visible, np.abs(others[..., 0]), np.inf).argsort(1)[:, :SEEN]
    rows = np.ones((len(states), 1 + SEEN, 5), np.float32)
    rows[..., 1:] = (np.concatenate([own, others[nearest]], 1) / RANGES).clip(-1, 1)
    rows[:, 1:][~visible[nearest]] = 0
    return rows.reshape(len(states), -1)
