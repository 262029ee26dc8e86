"""A MuJoCo robot that moves in one upright plane, as the constants of `dynamics`.

A point of the plane is the complex number x + iz. The robot is a tree of links with one hinge each, and its root also
slides along x and z. So coordinates 0 and 1 are those slides, and coordinate 2 + k is the hinge of link k.
"""

from itertools import combinations
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SLIDES = 2
FLOOR = 0  # its geom

# A link's places are measured from its hinge, or for the hinge itself from its parent's, in the robot's first pose.
LINK = np.dtype([("parent", "i8"), ("hinge", "c16"), ("centre", "c16"), ("mass", "f8"), ("inertia", "f8")])
COORDINATE = np.dtype([(name, "f8") for name in ("first", "armature", "damping", "stiffness", "rest")])
# How a constraint gives way. Its impedance rises from `least` to `most` as it is violated by up to `width`.
SOFTNESS = [(name, "f8") for name in ("least", "most", "width", "stiffness", "damping", "lightness")]
LIMIT = np.dtype([("coordinate", "i8"), ("low", "f8"), ("high", "f8"), *SOFTNESS])
CAPSULE = np.dtype([("link", "i8"), ("middle", "c16"), ("half", "c16"), ("radius", "f8")])
# A capsule that can touch another, or the floor where `other` is negative.
PAIR = np.dtype([("capsule", "i8"), ("other", "i8"), ("margin", "f8"), ("friction", "f8"), *SOFTNESS])


class Robot(NamedTuple):
    links: Array
    turns: Array
    """For each link and hinge, how far the link turns as the hinge opens: 1, -1, or 0 if it hangs elsewhere."""
    coordinates: Array
    limits: Array
    capsules: Array
    pairs: Array
    gravity: float
    timestep: float
    runge_kutta: bool


def robot_of(model: Any) -> Robot:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    parents, hinges = model.body_parentid[1:] - 1, _planar(data.xanchor[SLIDES:])
    turns = np.diag(model.jnt_axis[SLIDES:, 1])
    for link, parent in enumerate(parents[1:], 1):
        turns[link] += turns[parent]
    inertias = (data.ximat.reshape(-1, 3, 3)[1:, 1] ** 2 * model.body_inertia[1:]).sum(1)
    from_parent = hinges - np.where(parents < 0, 0, hinges[parents])
    owners, axes = model.geom_bodyid[1:] - 1, _planar(data.geom_xmat.reshape(-1, 3, 3)[1:, :, 2])
    radii, lengths, _ = model.geom_size[1:].T
    return Robot(
        links=_table(LINK, parents, from_parent, _planar(data.xipos[1:]) - hinges, model.body_mass[1:], inertias),
        turns=turns,
        coordinates=_table(
            COORDINATE, model.qpos0, model.dof_armature, model.dof_damping, model.jnt_stiffness, model.qpos_spring
        ),
        limits=np.array([_limit(model, int(joint)) for joint in np.flatnonzero(model.jnt_limited)], LIMIT),
        capsules=_table(CAPSULE, owners, _planar(data.geom_xpos[1:]) - hinges[owners], axes * lengths, radii),
        pairs=np.array([_pair(model, *g) for g in combinations(range(model.ngeom), 2) if _collide(model, *g)], PAIR),
        gravity=float(model.opt.gravity[2]),
        timestep=float(model.opt.timestep),
        runge_kutta=bool(model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4),
    )


def _planar(points: Array) -> Array:
    return points[:, 0] + 1j * points[:, 2]


def _table(kind: np.dtype[Any], *columns: Array) -> Array:
    return np.array([*zip(*columns, strict=True)], kind)


def _softness(model: Any, solimp: Array, solref: Array, lightness: float) -> tuple[float, ...]:
    least, most = solimp[:2].clip(mujoco.mjMINIMP, mujoco.mjMAXIMP)
    time = max(solref[0], 2 * model.opt.timestep)
    return least, most, solimp[2], (most * time * solref[1]) ** -2, 2 / (most * time), lightness


def _limit(model: Any, joint: int) -> tuple[float, ...]:
    softness = _softness(model, model.jnt_solimp[joint], model.jnt_solref[joint], model.dof_invweight0[joint])
    return joint, *model.jnt_range[joint], *softness


def _collide(model: Any, first: int, second: int) -> bool:
    one, other = model.geom_bodyid[[first, second]]
    joined = first != FLOOR and one in (other, model.body_parentid[other])
    kinds, affinities = model.geom_contype[[first, second]], model.geom_conaffinity[[second, first]]
    return not joined and bool((kinds & affinities).any())


def _pair(model: Any, first: int, second: int) -> tuple[float, ...]:
    both = [first, second]
    lightness, friction = model.body_invweight0[model.geom_bodyid[both], 0].sum(), 0.0
    if model.geom_condim[both].max() > 1:  # each edge of a friction pyramid is softer than a plain contact
        friction = model.geom_friction[both, 0].max()
        lightness *= 2 * friction**2 * (1 + friction**2)
    softness = _softness(model, model.geom_solimp[both].mean(0), model.geom_solref[both].mean(0), lightness)
    return second - 1, first - 1, model.geom_margin[both].sum(), friction, *softness
