"""Traffic on many straight roads at once. Arrays are (roads, cars), and car 0 is the agent's.

The other cars follow the intelligent driver model (Treiber et al. 2000) and change lanes by MOBIL (Kesting et al.
2007). Every car is a kinematic bicycle. Constants are highway-env's, in metres and seconds.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Cars = tuple[Array, Array]
"""Some cars, as their roads and their places there."""

LANES, LANE_WIDTH, SPEED_LIMIT = 3, 4.0, 30.0
LENGTH, WIDTH, MAX_SPEED = 5.0, 2.0, 40.0
TICK = 0.2
RESPONSE, HEADING_RESPONSE = 0.6, 0.2  # time constants of the controllers
MAX_STEERING = np.pi / 3
MAX_ACCELERATION, COMFORT_ACCELERATION, COMFORT_BRAKING = 6.0, 3.0, 5.0
JAM_DISTANCE, HEADWAY = 10.0, 1.5
MIN_GAIN, MAX_IMPOSED_BRAKING, DECISION_DELAY = 0.2, 2.0, 1.0


def _nonzero(x: Array) -> Array:
    return np.where(np.abs(x) > 0.01, x, np.where(x >= 0, 0.01, -0.01))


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
        lane, (fronts, rears) = self.lane, self._neighbours()
        everyone: Cars = tuple(np.indices(lane.shape))  # type: ignore[assignment]
        following = self._driven(everyone, fronts[everyone[0], lane, everyone[1]], self.exponent)
        self._change_lanes(lane, following, fronts, rears)
        road, car = moving = np.nonzero(lane != self.target_lane)
        merging = self._driven((road, car), fronts[road, self.target_lane[moving], car], self.exponent[moving])
        following[moving] = np.minimum(following[moving], merging)
        acceleration = following.clip(-MAX_ACCELERATION, MAX_ACCELERATION)
        acceleration[:, 0] = (self.target_speed[:, 0] - self.speed[:, 0]) / RESPONSE
        self._move(np.where(self.crashed, 0, self._slip()), np.where(self.crashed, -self.speed, acceleration))
        self._collide()

    def _neighbours(self) -> tuple[Array, Array]:
        """For each road, lane and car: the next car ahead in that lane and the next behind, or -1."""
        count = self.x.shape[1]
        order, roads = self.x.argsort(1), np.arange(len(self.x))[:, None]
        centres = LANE_WIDTH * np.arange(LANES)[:, None]
        inside = np.abs(self.y[roads, order][:, None] - centres) <= LANE_WIDTH / 2 + 1
        ahead, behind = np.full(inside.shape, count), np.full(inside.shape, -1)
        places = np.arange(count)
        ahead[..., -2::-1] = np.minimum.accumulate(np.where(inside, places, count)[..., :0:-1], 2)
        behind[..., 1:] = np.maximum.accumulate(np.where(inside, places, -1)[..., :-1], 2)
        cars, ranks = np.concatenate([order, np.full_like(roads, -1)], 1), order.argsort(1)[:, None]
        front, rear = (cars[roads[..., None], np.take_along_axis(each, ranks, 2)] for each in (ahead, behind))
        return front, rear

    def _wanted_gap(self, own: Cars, other: Cars) -> Array:
        speed = self.speed[own]
        closing = speed - self.speed[other] * (self._cos[own] * self._cos[other] + self._sin[own] * self._sin[other])
        return JAM_DISTANCE + speed * (HEADWAY + closing / (2 * np.sqrt(COMFORT_ACCELERATION * COMFORT_BRAKING)))

    def _driven(self, own: Cars, front: Array, exponent: Array) -> Array:
        """The driver model's acceleration behind the cars `front`."""
        other = own[0], front
        free = 1 - (np.maximum(self.speed[own], 0) / self.target_speed[own]) ** exponent
        crowding = (self._wanted_gap(own, other) / _nonzero(self.x[other] - self.x[own])) ** 2
        return COMFORT_ACCELERATION * (free - crowding * (front >= 0))

    def _change_lanes(self, lane: Array, following: Array, fronts: Array, rears: Array) -> None:
        driving, before = ~self.crashed, self.target_lane.copy()
        driving[:, 0] = False
        road, car = deciding = np.nonzero(driving & (lane == before) & (self.timer > DECISION_DELAY))
        self.timer[deciding] = 0
        exponent = self.exponent[deciding]
        for side in (-1, 1):
            wanted = (lane[deciding] + side).clip(0, LANES - 1)
            rear = rears[road, wanted, car]
            safe = (rear < 0) | (self._driven((road, rear), car, exponent) >= -MAX_IMPOSED_BRAKING)
            better = self._driven((road, car), fronts[road, wanted, car], exponent) - following[deciding] >= MIN_GAIN
            able = (np.abs(self.y[deciding] - LANE_WIDTH * wanted) <= 2 * LANE_WIDTH) & (abs(self.speed[deciding]) >= 1)
            go = safe & better & able & (wanted != lane[deciding])
            self.target_lane[road[go], car[go]] = wanted[go]

        # A driver turns back if a car close ahead is making for the same lane. Drivers decide in order, so each
        # sees the new choices of those before it and the old ones of those after: repeat until nothing changes.
        road, car = changing = np.nonzero(driving & (lane != before))
        places, wanted = np.arange(lane.shape[1]), before[changing][:, None]
        own, others = (road[:, None], car[:, None]), (road[:, None], places)
        distance = self.x[others] - self.x[own]
        close = (distance > 0) & (distance < self._wanted_gap(own, others)) & (lane[others] != wanted)
        for _ in places:
            seen = np.where(places < own[1], self.target_lane[others], before[others])
            chosen = np.where((close & (seen == wanted)).any(1), lane[changing], before[changing])
            if np.array_equal(chosen, self.target_lane[changing]):
                break
            self.target_lane[changing] = chosen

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
        near = np.hypot(self.x - self.x[:, :1], self.y - self.y[:, :1])
        near = near <= np.hypot(LENGTH, WIDTH) + self.speed[:, :1] * TICK
        near[:, 0] = False
        road, car = np.nonzero(near)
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
