"""MuJoCo's equations of motion for a planar robot, compiled by Numba (Todorov 2014, and MuJoCo's "Computation" page).

Each limit or contact is a row J with a weight w and a reference acceleration r. The acceleration a minimises
½ aᵀMa − fᵀa + Σ ½ w·min(0, Ja − r)², where M is the mass matrix and f holds all the other forces.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import njit

from robustbench_rl_plugins.tasks.locomotion.planar import SLIDES, Array, Robot

MAX_ITERATIONS, FULL_STEPS = 200, 4
F = TypeVar("F", bound=Callable[..., Any])

# Nothing here allocates, so `_nrt` can turn off the counting of references to arrays.
_compiled: Any = partial(njit, fastmath=True, error_model="numpy", _nrt=False)
part: Callable[[F], F] = _compiled(forceinline=True)
whole: Callable[[F], F] = _compiled(cache=True)


class Scratch(NamedTuple):
    """Working memory, so that a step allocates none."""

    links: Array
    columns: Array
    """How fast a point moves for each coordinate's unit speed."""
    mass: Array
    force: Array
    rows: Array
    terms: Array
    system: Array
    solution: Array
    acceleration: Array
    stage: Array
    total: Array

    @classmethod
    def of(cls, robot: Robot) -> "Scratch":
        size, rows = len(robot.coordinates), len(robot.limits) + 6 * len(robot.pairs)
        pose = [("angle", "f8"), ("spin", "f8"), ("turn", "c16"), ("hinge", "c16"), ("whirl", "c16")]
        return cls(
            links=np.zeros(len(robot.links), pose),
            columns=np.zeros(size, complex),
            rows=np.zeros((rows, size)),
            terms=np.zeros(rows, [("weight", "f8"), ("reference", "f8"), ("active", "i8")]),
            **{name: np.zeros((size, size)) for name in ("mass", "system")},
            **{name: np.zeros(size) for name in ("force", "solution", "acceleration")},
            **{name: np.zeros(2 * size) for name in ("stage", "total")},
        )


@whole
def advance(robot: Robot, work: Scratch, states: Array, slots: Array, torques: Array, steps: int) -> None:
    """Each row of `states` holds positions, then velocities. Those of `slots` move on by `steps` timesteps."""
    size, dt, stage, total = len(work.force), robot.timestep, work.stage, work.total
    stages = 4 if robot.runge_kutta else 1
    for row, slot in enumerate(slots):
        for i in range(size):
            work.acceleration[i] = 0
        for count in range(steps * stages):
            turn = count % stages
            if turn == 0:
                for i in range(2 * size):
                    stage[i] = total[i] = states[slot, i]
            _pose(robot, work)
            _forces(robot, work, torques, row)
            _accelerate(work, _constraints(robot, work))
            if robot.runge_kutta:
                share, reach = dt / (3 if 0 < turn < 3 else 6), dt / (2 if turn < 2 else 1)
                for i in range(2 * size):
                    slope = stage[size + i] if i < size else work.acceleration[i - size]
                    total[i] += share * slope
                    stage[i] = states[slot, i] + reach * slope
            else:
                _euler(robot, work)
            if turn == stages - 1:
                for i in range(2 * size):
                    states[slot, i] = total[i]


@part
def _dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@part
def _pose(robot: Robot, work: Scratch) -> None:
    """Where each link is. `whirl` is the acceleration that the spins alone give its hinge."""
    size, state = len(work.force), work.stage
    for k in range(len(robot.links)):
        link, pose, sign = robot.links[k], work.links[k], robot.turns[k, k]
        pose.angle = sign * (state[SLIDES + k] - robot.coordinates[SLIDES + k].first)
        pose.spin = sign * state[size + SLIDES + k]
        if link.parent < 0:  # the floor is the same everywhere, so x is left out
            pose.hinge = link.hinge + 1j * (state[1] - robot.coordinates[1].first)
        else:
            parent = work.links[link.parent]
            arm = parent.turn * link.hinge
            pose.hinge, pose.whirl = parent.hinge + arm, parent.whirl - parent.spin * parent.spin * arm
            pose.angle += parent.angle
            pose.spin += parent.spin
        pose.turn = complex(math.cos(pose.angle), -math.sin(pose.angle))


@part
def _follow(robot: Robot, work: Scratch, point: complex, link: int, against: int) -> None:
    """Fill `columns` for a point of one link, as seen from another link or, if that is negative, from the floor."""
    work.columns[0], work.columns[1] = (1 + 0j, 1j) if against < 0 else (0j, 0j)
    for k in range(len(robot.links)):
        turns = robot.turns[link, k] - (0.0 if against < 0 else robot.turns[against, k])
        arm = point - work.links[k].hinge
        work.columns[SLIDES + k] = complex(turns * arm.imag, -turns * arm.real)


@part
def _forces(robot: Robot, work: Scratch, torques: Array, row: int) -> None:
    """The mass matrix's lower triangle, and all forces but the constraints'."""
    size, state, columns = len(work.force), work.stage, work.columns
    for i in range(size):
        own = robot.coordinates[i]
        work.force[i] = torques[row, i] - own.damping * state[size + i] - own.stiffness * (state[i] - own.rest)
        for j in range(i + 1):
            work.mass[i, j] = own.armature if i == j else 0
    for k in range(len(robot.links)):
        link, pose = robot.links[k], work.links[k]
        arm = pose.turn * link.centre
        pull = 1j * robot.gravity - pose.whirl + pose.spin * pose.spin * arm
        _follow(robot, work, pose.hinge + arm, k, -1)
        for i in range(SLIDES + k + 1):
            if i < SLIDES or robot.turns[k, i - SLIDES]:
                work.force[i] += link.mass * _dot(columns[i], pull)
                for j in range(i + 1):
                    turning = robot.turns[k, i - SLIDES] * robot.turns[k, j - SLIDES] if j >= SLIDES else 0.0
                    work.mass[i, j] += link.mass * _dot(columns[i], columns[j]) + link.inertia * turning


@part
def _constraints(robot: Robot, work: Scratch) -> int:
    """Write a row for each limit that is passed and for each edge of a contact's friction, and return how many."""
    count = 0
    for k in range(len(robot.limits)):
        limit = robot.limits[k]
        gap = limit.side * (work.stage[limit.coordinate] - limit.bound)
        if gap < 0:
            for i in range(len(work.force)):
                work.columns[i] = limit.side if i == limit.coordinate else 0.0
            _row(work, count, 1 + 0j, gap, limit, 1)
            count += 1
    for k in range(len(robot.pairs)):
        pair = robot.pairs[k]
        capsule = robot.capsules[pair.capsule]
        middle, half = _axis(work, capsule)
        for end in range(2 if pair.other < 0 else 1):  # the floor can touch both ends
            centre, normal, against = middle + (2 * end - 1) * half, 1j, -1
            distance = centre.imag - capsule.radius
            if pair.other >= 0:
                other = robot.capsules[pair.other]
                other_middle, other_half = _axis(work, other)
                centre, apart = _nearest(middle, half, other_middle, other_half)
                length = math.sqrt(_dot(apart, apart)) + 1e-30
                normal, against, distance = apart * (1 / length), other.link, length - capsule.radius - other.radius
            if distance < pair.margin:
                _follow(robot, work, centre - (capsule.radius + distance / 2) * normal, capsule.link, against)
                # Of a pyramid's four edges, the two that leave the plane act as the normal does.
                for edge in range(-1, 2) if pair.friction else range(1):
                    copies = 2 if pair.friction and not edge else 1
                    _row(work, count, normal * complex(1, edge * pair.friction), distance - pair.margin, pair, copies)
                    count += 1
    return count


@part
def _axis(work: Scratch, capsule: Any) -> tuple[complex, complex]:
    pose = work.links[capsule.link]
    return pose.hinge + pose.turn * capsule.middle, pose.turn * capsule.half


@part
def _nearest(middle: complex, half: complex, other_middle: complex, other_half: complex) -> tuple[complex, complex]:
    """The point of one segment that is nearest to another, and the way to it from that other."""
    between, own, mixed = middle - other_middle, _dot(half, half), _dot(half, other_half)
    theirs, u, v = _dot(other_half, other_half), _dot(half, between), _dot(other_half, between)
    s = min(1.0, max(-1.0, (mixed * v - theirs * u) / max(own * theirs - mixed * mixed, 1e-15)))
    t = min(1.0, max(-1.0, (v + mixed * s) / theirs))
    s = min(1.0, max(-1.0, (mixed * t - u) / own))
    return middle + s * half, between + s * half - t * other_half


@part
def _row(work: Scratch, index: int, direction: complex, gap: float, soft: Any, copies: int) -> None:
    size, speed = len(work.force), 0.0
    for i in range(size):
        work.rows[index, i] = _dot(direction, work.columns[i])
        speed += work.rows[index, i] * work.stage[size + i]
    depth = min(1.0, -gap / soft.width)
    rise = 2 * depth * depth if depth < 0.5 else 1 - 2 * (1 - depth) * (1 - depth)
    impedance, term = soft.least + rise * (soft.most - soft.least), work.terms[index]
    term.weight = copies * impedance / ((1 - impedance) * soft.lightness)
    term.reference = -soft.damping * speed - soft.stiffness * impedance * gap


@part
def _accelerate(work: Scratch, count: int) -> None:
    """Newton's method, from the last acceleration. It has the answer once the same rows push twice in a row."""
    size = len(work.force)
    for iteration in range(MAX_ITERATIONS):
        changed = iteration == 0
        for k in range(count):
            term, along = work.terms[k], 0.0
            for i in range(size):
                along += work.rows[k, i] * work.solution[i]
            changed |= term.active != (along < term.reference)
        if iteration:  # shorter steps break a cycle
            share = min(1.0, FULL_STEPS / iteration) if changed else 1.0
            for i in range(size):
                work.acceleration[i] += share * (work.solution[i] - work.acceleration[i])
        if not changed:
            break
        for i in range(size):
            work.solution[i] = work.force[i]
            for j in range(i + 1):
                work.system[i, j] = work.mass[i, j]
        for k in range(count):
            term, along = work.terms[k], 0.0
            for i in range(size):
                along += work.rows[k, i] * work.acceleration[i]
            term.active = along < term.reference
            for i in range(size if term.active else 0):
                weighted = term.weight * work.rows[k, i]
                work.solution[i] += weighted * term.reference
                for j in range(i + 1):
                    work.system[i, j] += weighted * work.rows[k, j]
        _solve(work)


@part
def _euler(robot: Robot, work: Scratch) -> None:
    """Velocities first, with implicit damping, and then positions."""
    size, dt = len(work.force), robot.timestep
    for i in range(size):
        work.solution[i] = 0
        for j in range(size):
            work.system[i, j] = work.mass[max(i, j), min(i, j)]
            work.solution[i] += work.system[i, j] * work.acceleration[j]
        work.system[i, i] += dt * robot.coordinates[i].damping
    _solve(work)
    for i in range(size):
        work.total[size + i] += dt * work.solution[i]
        work.total[i] += dt * work.total[size + i]


@part
def _solve(work: Scratch) -> None:
    """Gaussian elimination on the lower triangle of `system`. The right-hand side, in `solution`, is replaced."""
    a, x, size = work.system, work.solution, len(work.solution)
    for k in range(size - 1, -1, -1):
        a[k, k] = 1 / a[k, k]
        for i in range(k):
            factor = a[k, i] * a[k, k]
            x[i] -= factor * x[k]
            for j in range(i + 1):
                a[i, j] -= factor * a[k, j]
    for k in range(size):
        for i in range(k):
            x[k] -= a[k, i] * x[i]
        x[k] *= a[k, k]
