"""MuJoCo's equations of motion for a planar robot, to be traced (Todorov 2014, and MuJoCo's "Computation" page).

Each limit, and each edge of a contact's friction, is a row J with a weight w and a reference acceleration r. The
acceleration a minimises ½ aᵀMa − fᵀa + Σ ½ w·min(0, Ja − r)², where M is the mass matrix and f holds all other forces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from robustbench_rl_plugins.tasks.locomotion.planar import SLIDES, Robot
from robustbench_rl_plugins.tasks.locomotion.tracing import (
    Less,
    Number,
    Program,
    Value,
    clip,
    cos_sin,
    is_zero,
    larger,
    smaller,
    sqrt,
    where,
)

MAX_ITERATIONS, FULL_STEPS = 50, 4
TOLERANCE = 1e-3  # the force, in newtons, that Newton's method may leave wrong
CROSSED = 1e-5  # axes that are this close cross, and MuJoCo then pushes them only out of the plane

Vector = Sequence[Number]
Matrix = dict[tuple[int, int], Number]  # the lower triangle of a symmetric one


@dataclass(frozen=True)
class Planar:
    """A point or a direction in the robot's plane. `@` is the dot product."""

    x: Number
    z: Number

    def __add__(self, other: "Planar") -> "Planar":
        return Planar(self.x + other.x, self.z + other.z)

    def __sub__(self, other: "Planar") -> "Planar":
        return Planar(self.x - other.x, self.z - other.z)

    def __mul__(self, factor: Number) -> "Planar":
        return Planar(self.x * factor, self.z * factor)

    def __matmul__(self, other: "Planar") -> Number:
        return self.x * other.x + self.z * other.z

    def cross(self, force: "Planar") -> Number:
        """The torque of a force at the end of this arm, about the y axis."""
        return self.z * force.x - self.x * force.z


class Pose(NamedTuple):
    """Where a link is. `arm` leads from its parent's hinge to its own, which the spins alone accelerate by `whirl`."""

    angle: Number
    spin: Number
    arm: Planar
    hinge: Planar
    whirl: Planar
    cos: Number
    sin: Number

    def turned(self, arm: complex) -> Planar:
        return Planar(self.cos * arm.real + self.sin * arm.imag, self.cos * arm.imag - self.sin * arm.real)


class Limb(NamedTuple):
    """A link with all that hangs from it. Moments are taken about its hinge."""

    mass: float
    moment: Planar
    inertia: Number
    force: Planar
    torque: Number


def advance(program: Program, robot: Robot, state: Sequence[Value], torques: Vector, steps: int) -> None:
    """Move the state, which is positions and then velocities, on by some timesteps."""
    size, dt = len(torques), robot.timestep
    positions, velocities = state[:size], state[size:]

    def accelerate() -> tuple[Matrix, Vector]:
        poses = _poses(robot, positions, velocities)
        mass, forces = _smooth(robot, poses, positions, velocities, torques)
        constraints = [
            *_limits(program, robot, positions, velocities),
            *_contacts(program, robot, poses, velocities),
        ]
        return mass, _newton(program, mass, forces, constraints)

    with program.repeat(steps):
        if robot.runge_kutta:
            starts, totals = ([program.variable(each) for each in state] for _ in range(2))
            with program.repeat(4) as stage:
                _, accelerations = accelerate()
                share = where(stage < 2, dt / 6, where(stage < 4, dt / 3, dt / 6))
                reach, slopes = where(stage < 3, dt / 2, dt), [*velocities, *accelerations]
                for value, start, total, slope in zip(state, starts, totals, slopes, strict=True):
                    total.set(total + share * slope)
                    value.set(start + reach * slope)
            for value, total in zip(state, totals, strict=True):
                value.set(total)
        else:  # Euler's method: velocities first, with implicit damping, and then positions
            mass, accelerations = accelerate()
            forces = [_dot([mass[max(i, j), min(i, j)] for j in range(size)], accelerations) for i in range(size)]
            damped = mass | {(i, i): mass[i, i] + dt * own["damping"] for i, own in enumerate(robot.coordinates)}
            for position, velocity, change in zip(positions, velocities, _solve(damped, forces), strict=True):
                velocity.set(velocity + dt * change)
                position.set(position + dt * velocity)


def _dot(a: Vector, b: Vector) -> Number:
    return sum((x * y for x, y in zip(a, b, strict=True)), 0.0)


def _poses(robot: Robot, positions: Vector, velocities: Vector) -> list[Pose]:
    """The floor is the same everywhere, so x is left out, and costs no precision however far the robot has run."""
    poses: list[Pose] = []
    zero, raised = Planar(0.0, 0.0), Planar(0.0, positions[1] - robot.coordinates[1]["first"])
    ground = Pose(angle=0.0, spin=0.0, arm=zero, hinge=raised, whirl=zero, cos=1.0, sin=0.0)
    for k, link in enumerate(robot.links):
        parent, sign = poses[link["parent"]] if k else ground, robot.turns[k, k]
        angle = parent.angle + sign * (positions[SLIDES + k] - robot.coordinates[SLIDES + k]["first"])
        spin, arm = parent.spin + sign * velocities[SLIDES + k], parent.turned(link["hinge"])
        whirl = parent.whirl - arm * (parent.spin * parent.spin)
        poses.append(Pose(angle, spin, arm, parent.hinge + arm, whirl, *cos_sin(angle)))
    return poses


def _jacobian(robot: Robot, poses: list[Pose], point: Planar, link: int, against: int) -> list[Planar]:
    """How fast a link's point moves for each coordinate's unit speed, as seen from another link or from the floor."""
    slides = float(against < 0)
    turns = robot.turns[link] - (0 if against < 0 else robot.turns[against])
    arms = [(point - pose.hinge) * turn for pose, turn in zip(poses, turns, strict=True)]
    return [Planar(slides, 0.0), Planar(0.0, slides), *(Planar(arm.z, -arm.x) for arm in arms)]


def _smooth(
    robot: Robot, poses: list[Pose], positions: Vector, velocities: Vector, torques: Vector
) -> tuple[Matrix, list[Number]]:
    """The mass matrix, and all forces but the constraints', summed from the tips of the limbs to the root."""
    mass: Matrix = {(i, j): own["armature"] * (i == j) for i, own in enumerate(robot.coordinates) for j in range(i + 1)}
    forces = [
        torque - own["damping"] * velocity - own["stiffness"] * (position - own["rest"])
        for own, position, velocity, torque in zip(robot.coordinates, positions, velocities, torques, strict=True)
    ]
    limbs: dict[int, Limb] = {}
    for k in reversed(range(len(poses))):
        link, pose, sign, i = robot.links[k], poses[k], robot.turns[k, k], SLIDES + k
        moment, pull = pose.turned(link["mass"] * link["centre"]), Planar(0.0, robot.gravity) - pose.whirl
        total, inertia = link["mass"], link["inertia"] + link["mass"] * abs(link["centre"]) ** 2
        force, torque = pull * total + moment * (pose.spin * pose.spin), moment.cross(pull)
        for child in (j for j in limbs if robot.links[j]["parent"] == k):
            limb, arm = limbs[child], poses[child].arm
            total, moment = total + limb.mass, moment + limb.moment + arm * limb.mass
            inertia += limb.mass * abs(robot.links[child]["hinge"]) ** 2 + limb.inertia + 2 * (arm @ limb.moment)
            force, torque = force + limb.force, torque + limb.torque + arm.cross(limb.force)
        limbs[k] = Limb(total, moment, inertia, force, torque)
        forces[i] += sign * torque
        mass[i, 0], mass[i, 1], mass[i, i] = sign * moment.z, -sign * moment.x, mass[i, i] + inertia
        for j in range(k):
            mass[i, SLIDES + j] = sign * robot.turns[k, j] * (inertia + moment @ (pose.hinge - poses[j].hinge))
    for i, push in enumerate((limbs[0].force.x, limbs[0].force.z)):
        mass[i, i], forces[i] = mass[i, i] + limbs[0].mass, forces[i] + push
    return mass, forces


class Constraint:
    """A limit or a contact. It is made, and used, only under the condition that it is `violated`.

    With friction, its rows are the normal plus the tangent, the normal minus the tangent, and the normal twice: of a
    pyramid's four edges, the two that leave the plane act as the normal does.
    """

    def __init__(
        self, program: Program, gap: Number, soft: Any, normal: Vector, tangent: Vector, speeds: Vector
    ) -> None:
        self.violated, self._normal, self._tangent = Less(gap, 0.0), normal, tangent
        self._rubs = not all(map(is_zero, tangent))
        self.coordinates = [
            i for i, pair in enumerate(zip(normal, tangent, strict=True)) if not all(map(is_zero, pair))
        ]
        depth = clip(gap * (-1 / soft["width"]), 0, 1)
        rise = where(Less(depth, 0.5), 2 * depth * depth, 1 - 2 * (1 - depth) * (1 - depth))
        impedance = soft["least"] + rise * (soft["most"] - soft["least"])
        self._weight = where(self.violated, impedance * (1 / soft["lightness"] / (1 - impedance)), 0.0)
        self._push = -soft["damping"] * _dot(normal, speeds) - soft["stiffness"] * impedance * gap
        self._slide = -soft["damping"] * _dot(tangent, speeds)
        # Each row's Ja − r: at the point that Newton's method has reached, and at its latest solution.
        # It starts with the rows that pushed when this lane last violated the constraint, or else with all of them.
        self._reached, self._latest = ([program.memory(-1) for _ in range(3 if self._rubs else 1)] for _ in range(2))

    def _excess(self, accelerations: Vector) -> list[Number]:
        normal, tangent = (
            _dot(self._normal, accelerations) - self._push,
            _dot(self._tangent, accelerations) - self._slide,
        )
        return [normal + tangent, normal - tangent, normal] if self._rubs else [normal]

    def add_to(self, system: dict[tuple[int, int], Value], forces: list[Value], share: Number) -> None:
        """Go a share of the way to the latest solution, and add the rows that push there."""
        share = where(self.violated, share, 0.0)
        for reached, latest in zip(self._reached, self._latest, strict=True):
            reached.set(reached + share * (latest - reached))
        weights = [where(reached < 0, self._weight, 0.0) for reached in self._reached]
        along, mixed = (weights[0] + weights[1], weights[0] - weights[1]) if self._rubs else (0.0, 0.0)
        across = along + weights[-1] * (2 if self._rubs else 1)
        for i in self.coordinates:
            normal = across * self._normal[i] + mixed * self._tangent[i]
            tangent = mixed * self._normal[i] + along * self._tangent[i]
            forces[i].set(forces[i] + normal * self._push + tangent * self._slide)
            for j in self.coordinates:
                if j <= i:
                    system[i, j].set(system[i, j] + normal * self._normal[j] + tangent * self._tangent[j])

    def error(self, solution: Vector) -> Number:
        """The largest force with which a row pulls at this solution, or with which one that was left out would push."""
        wrong: Number = 0.0
        for reached, latest, excess in zip(self._reached, self._latest, self._excess(solution), strict=True):
            latest.set(excess)
            wrong = larger(wrong, where(reached < 0, excess, -excess))
        return wrong * self._weight


def _limits(program: Program, robot: Robot, positions: Vector, speeds: Vector) -> Iterator[Constraint]:
    for limit in robot.limits:
        position = positions[limit["coordinate"]]
        above, below = position - limit["low"], limit["high"] - position
        gap = smaller(above, below)
        with program.when(Less(gap, 0.0)):
            normal: list[Number] = [0.0] * len(positions)
            normal[limit["coordinate"]] = where(Less(above, below), 1.0, -1.0)
            yield Constraint(program, gap, limit, normal, [0.0] * len(positions), speeds)


def _contacts(program: Program, robot: Robot, poses: list[Pose], speeds: Vector) -> Iterator[Constraint]:
    for pair in robot.pairs:
        capsule = robot.capsules[pair["capsule"]]
        for centre, normal, clearance, against in _approaches(robot, poses, capsule, pair["other"]):
            gap = clearance - (capsule["radius"] + pair["margin"])
            with program.when(Less(gap, 0.0)):
                midway = centre - normal * (0.5 * (clearance + capsule["radius"]))
                columns = _jacobian(robot, poses, midway, capsule["link"], against)
                tangent = Planar(normal.z, -normal.x) * pair["friction"]
                normals, tangents = ([way @ column for column in columns] for way in (normal, tangent))
                yield Constraint(program, gap, pair, normals, tangents, speeds)


def _approaches(
    robot: Robot, poses: list[Pose], capsule: Any, other: int
) -> Iterator[tuple[Planar, Planar, Number, int]]:
    """Each point of a capsule's axis that can touch: the way out of the other, how far off that is, and its link."""
    pose = poses[capsule["link"]]
    if other < 0:
        for end in (capsule["middle"] - capsule["half"], capsule["middle"] + capsule["half"]):
            centre = pose.hinge + pose.turned(end)
            yield centre, Planar(0.0, 1.0), centre.z, -1
        return
    second = robot.capsules[other]
    second_pose = poses[second["link"]]
    middle, half = pose.hinge + pose.turned(capsule["middle"]), pose.turned(capsule["half"])
    between = middle - second_pose.hinge - second_pose.turned(second["middle"])
    second_half, own, theirs = second_pose.turned(second["half"]), abs(capsule["half"]) ** 2, abs(second["half"]) ** 2
    # The nearest points of the two axes lie `s` and `t` of the way from their middles to their ends.
    mixed, u, v = half @ second_half, half @ between, second_half @ between
    s = clip((mixed * v - theirs * u) * (1 / larger(own * theirs - mixed * mixed, 1e-10)), -1, 1)
    t = clip((v + mixed * s) * (1 / theirs), -1, 1)
    s = clip((mixed * t - u) * (1 / own), -1, 1)
    apart = between + half * s - second_half * t
    length = sqrt(apart @ apart)
    normal = apart * where(Less(length, CROSSED), 0.0, 1 / larger(length, CROSSED))
    yield middle + half * s, normal, length - second["radius"], second["link"]


def _newton(program: Program, mass: Matrix, forces: Vector, constraints: list[Constraint]) -> Vector:
    """It has the answer once the rows that push at a solution are those that it was solved with.

    A lane that has its answer stays where it is, and so finds the same answer again while it waits for the others.
    """
    coupled = sorted({(i, j) for each in constraints for i in each.coordinates for j in each.coordinates if j <= i})
    share = program.variable(0)
    with program.repeat(MAX_ITERATIONS) as iteration:
        system, pushes = {key: program.variable(mass[key]) for key in coupled}, [*map(program.variable, forces)]
        for constraint in constraints:
            with program.when(constraint.violated):
                constraint.add_to(system, pushes, share)
        accelerations, error = _solve({**mass, **system}, pushes), program.variable(0)
        for constraint in constraints:
            with program.when(constraint.violated):
                error.set(larger(error, constraint.error(accelerations)))
        program.continue_if(Less(TOLERANCE, error))
        share.set(where(Less(TOLERANCE, error), smaller(FULL_STEPS / iteration, 1.0), 0.0))  # short steps break a cycle
    return accelerations


def _solve(matrix: Matrix, target: Vector) -> list[Number]:
    """Gaussian elimination from the last coordinate to the first, which keeps the zeros between a tree's branches."""
    a, x = dict(matrix), list(target)
    for k in reversed(range(len(x))):
        inverse = 1 / a[k, k]
        for i in reversed(range(k)):
            factor = a[k, i] * inverse
            x[i] -= factor * x[k]
            for j in range(i + 1):
                a[i, j] -= factor * a[k, j]
            a[k, i] = factor
        x[k] *= inverse
    for k in range(len(x)):
        for i in range(k):
            x[k] -= a[k, i] * x[i]
    return x
