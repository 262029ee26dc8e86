"""Traffic on many straight roads at once. Arrays are (roads, cars), and car 0 is the agent's.

The other cars follow the intelligent driver model (Treiber et al. 2000) and change lanes by MOBIL (Kesting et al.
2007). Every car is a kinematic bicycle. Constants are highway-env's, in metres and seconds.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Cars = Array
"""Some cars, as their places in a flattened array. -1 is no car."""

LANES, LANE_WIDTH, SPEED_LIMIT = 3, 4.0, 30.0
LENGTH, WIDTH, MAX_SPEED = 5.0, 2.0, 40.0
TICK = 0.2
RESPONSE, HEADING_RESPONSE = 0.6, 0.2  # time constants of the controllers
MAX_STEERING = np.pi / 3
MAX_ACCELERATION, COMFORT_ACCELERATION, COMFORT_BRAKING = 6.0, 3.0, 5.0
JAM_DISTANCE, HEADWAY = 10.0, 1.5
MIN_GAIN, MAX_IMPOSED_BRAKING, DECISION_DELAY = 0.2, 2.0, 1.0


def _nonzero(x: Array) -> Array:
    return np.copysign(np.maximum(np.abs(x), 0.01), x + 0.0)  # the sum makes a zero positive


class _Queues:
    """The order of the cars in each lane. A car that straddles a line is in two.

    A lane is a number, whose bits stand for its road's cars from the last to the first.
    """

    def __init__(self, x: Array, y: Array) -> None:
        roads, self._count = x.shape
        self._order = x.argsort(1, kind="stable") + self._count * np.arange(roads)[:, None]
        bits = 1 << np.arange(self._count)
        self._bits = np.empty(x.size, np.int64)
        self._bits[self._order] = bits
        centres = LANE_WIDTH * np.arange(LANES)[:, None, None]
        self._lanes = (np.abs(y.take(self._order) - centres) <= LANE_WIDTH / 2 + 1) @ bits

    def front(self, cars: Cars, lanes: Array) -> Cars:
        road = cars // self._count
        ahead = self._lanes[lanes, road] & -2 * self._bits[cars]
        return self._highest(road, ahead & -ahead)

    def rear(self, cars: Cars, lanes: Array) -> Cars:
        road = cars // self._count
        return self._highest(road, self._lanes[lanes, road] & self._bits[cars] - 1)

    def _highest(self, road: Array, bits: Array) -> Cars:
        return np.where(bits, self._order.take(road * self._count + np.frexp(bits)[1] - 1), -1)


@dataclass
class Traffic:
    x: Array
    y: Array
    heading: Array
    speed: Array
    target_speed: Array
    target_lane: Array
    exponent: Array
    """Of the driver model's free-road term."""
    timer: Array
    """Time since the driver last thought of changing lanes."""
    crashed: Array
    struck: Array
    """Where a collision is about to happen, and will move the car by `push`."""
    push: Array

    def roads(self, slots: Array) -> "Traffic":
        return Traffic(*(getattr(self, field.name)[slots] for field in fields(self)))

    def put(self, slots: Array, other: "Traffic") -> None:
        for field in fields(self):
            getattr(self, field.name)[slots] = getattr(other, field.name)

    @property
    def lane(self) -> Array:
        return np.rint(self.y / LANE_WIDTH).clip(0, LANES - 1).astype(np.int64)

    def tick(self) -> None:
        self._cos, self._sin = np.cos(self.heading), np.sin(self.heading)
        lane, queues, everyone = self.lane.ravel(), _Queues(self.x, self.y), np.arange(self.x.size)
        following = self._driven(everyone, queues.front(everyone, lane), self.exponent.ravel())
        before = self.target_lane.flatten()
        self._change_lanes(lane, following, queues)
        self._turn_back(lane, before)
        moving = np.flatnonzero(lane != self.target_lane.ravel())
        merging = self._driven(moving, queues.front(moving, self.target_lane.take(moving)), self.exponent.take(moving))
        following[moving] = np.minimum(following[moving], merging)
        acceleration = following.clip(-MAX_ACCELERATION, MAX_ACCELERATION).reshape(self.x.shape)
        acceleration[:, 0] = (self.target_speed[:, 0] - self.speed[:, 0]) / RESPONSE
        self._move(np.where(self.crashed, 0, self._slip()), np.where(self.crashed, -self.speed, acceleration))
        self._collide()

    def _wanted_gap(self, own: Cars, other: Cars) -> Array:
        alignment = self._cos.take(own) * self._cos.take(other) + self._sin.take(own) * self._sin.take(other)
        speed = self.speed.take(own)
        closing = speed - self.speed.take(other) * alignment
        return JAM_DISTANCE + speed * (HEADWAY + closing / (2 * np.sqrt(COMFORT_ACCELERATION * COMFORT_BRAKING)))

    def _driven(self, own: Cars, front: Cars, exponent: Array) -> Array:
        """The driver model's acceleration behind the cars `front`."""
        free = 1 - (np.maximum(self.speed.take(own), 0) / self.target_speed.take(own)) ** exponent
        crowding = (self._wanted_gap(own, front) / _nonzero(self.x.take(front) - self.x.take(own))) ** 2
        return COMFORT_ACCELERATION * (free - crowding * (front >= 0))

    def _drivers(self, condition: Array) -> Cars:
        """The cars that meet a condition, but for the agents' and those that have crashed."""
        chosen = condition.reshape(self.x.shape) & ~self.crashed
        chosen[:, 0] = False
        return np.flatnonzero(chosen)

    def _change_lanes(self, lane: Array, following: Array, queues: _Queues) -> None:
        cars = self._drivers((lane == self.target_lane.ravel()) & (self.timer.ravel() > DECISION_DELAY))
        self.timer.put(cars, 0)
        exponent, wanted = self.exponent.take(cars), (lane[cars] + [[-1], [1]]).clip(0, LANES - 1)
        rear = queues.rear(cars, wanted)
        safe = (rear < 0) | (self._driven(rear, cars, exponent) >= -MAX_IMPOSED_BRAKING)
        better = self._driven(cars, queues.front(cars, wanted), exponent) - following[cars] >= MIN_GAIN
        able = (np.abs(self.y.take(cars) - LANE_WIDTH * wanted) <= 2 * LANE_WIDTH) & (abs(self.speed.take(cars)) >= 1)
        for go, side in zip(safe & better & able & (wanted != lane[cars]), wanted, strict=True):
            self.target_lane.put(cars[go], side[go])

    def _turn_back(self, lane: Array, before: Array) -> None:
        """A driver turns back if a car close ahead is making for the same lane.

        Drivers decide in order, so each sees the new choices of those before it and the old ones of those after. This
        repeats until nothing changes.
        """
        changing, count = self._drivers(lane != before), self.x.shape[1]
        own, wanted = changing[:, None], before[changing][:, None]
        others = own - own % count + np.arange(count)
        distance = self.x.take(others) - self.x.take(own)
        close = (distance > 0) & (distance < self._wanted_gap(own, others)) & (lane[others] != wanted)
        for _ in range(count):
            seen = np.where(others < own, self.target_lane.take(others), before[others])
            chosen = np.where((close & (seen == wanted)).any(1), lane[changing], before[changing])
            if np.array_equal(chosen, self.target_lane.take(changing)):
                break
            self.target_lane.put(changing, chosen)

    def _slip(self) -> Array:
        """The angle between a car's heading and its motion, as it steers for the middle of its target lane."""
        speed = _nonzero(self.speed)
        sideways = (LANE_WIDTH * self.target_lane - self.y) / RESPONSE
        turn = np.arcsin((sideways / speed).clip(-1, 1)).clip(-np.pi / 4, np.pi / 4) - self.heading
        rate = ((turn + np.pi) % (2 * np.pi) - np.pi) / HEADING_RESPONSE
        most = np.arctan(np.tan(MAX_STEERING) / 2)
        return np.arcsin((LENGTH / 2 / speed * rate).clip(-1, 1)).clip(-most, most)

    def _move(self, slip: Array, acceleration: Array) -> None:
        self.x += self.speed * np.cos(self.heading + slip) * TICK + self.push[..., 0]
        self.y += self.speed * np.sin(self.heading + slip) * TICK + self.push[..., 1]
        self.crashed |= self.struck
        self.struck[:], self.push[:] = False, 0
        self.heading += self.speed * np.sin(slip) / (LENGTH / 2) * TICK
        self.speed += acceleration * TICK
        self.timer += TICK

    def _collide(self) -> None:
        """The agent's car against each of the others, by separating axes, now and over the next tick."""
        near = np.sqrt((self.x - self.x[:, :1]) ** 2 + (self.y - self.y[:, :1]) ** 2)
        near = near <= np.hypot(LENGTH, WIDTH) + self.speed[:, :1] * TICK
        near[:, 0] = False
        road, car = np.nonzero(near)
        if not len(road):
            return
        pairs = road[:, None], np.stack([np.zeros_like(car), car], 1)
        forward = np.stack([np.cos(self.heading[pairs]), np.sin(self.heading[pairs])], 2)
        axes = np.stack([forward, forward[..., ::-1] * (-1, 1)], 2).reshape(-1, 4, 2)
        shadows = np.abs(axes @ axes.mT) * np.tile([LENGTH / 2, WIDTH / 2], 2)
        own, reach = shadows[..., :2].sum(2), shadows.sum(2)  # half the agent's shadow on each axis, and half of both
        centres, velocities = np.stack([self.x[pairs], self.y[pairs]], 2), self.speed[pairs][..., None] * forward
        apart, moved = (np.einsum("pak,pk->pa", axes, each[:, 0] - each[:, 1]) for each in (centres, velocities))
        low, high = apart + np.minimum(moved * TICK, 0), apart + np.maximum(moved * TICK, 0)
        touching = (np.abs(apart) <= reach).all(1)
        self.crashed[road[touching], 0] = self.crashed[road[touching], car[touching]] = True

        # Along each axis and its opposite, the overlap runs from the shadow that starts later to the other's end.
        along = np.where(low < 2 * own - reach, reach + high, reach - low)
        against = np.where(-high < 2 * own - reach, reach - low, reach + high)
        depth = np.concatenate([along, against], 1)
        for pair in np.flatnonzero(((low <= reach) & (-high <= reach)).all(1)):
            axis = np.abs(depth[pair]).argmin()
            push = abs(depth[pair, axis]) / 2 * axes[pair, axis % 4] * (1 if apart[pair, axis % 4] > 0 else -1)
            for place, sign in ((0, 1), (car[pair], -1)):
                self.struck[road[pair], place], self.push[road[pair], place] = True, sign * push
