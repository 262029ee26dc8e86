"""The names and units of what well-known Gymnasium environments observe."""

from collections.abc import Iterable

Sensors = dict[str, str]


def _angles(joints: Iterable[str]) -> Sensors:
    return {f"{joint}_angle": "rad" for joint in joints}


def _turning(joints: Iterable[str]) -> Sensors:
    return {f"{joint}_velocity": "rad/s" for joint in joints}


def _planar(*limbs: str) -> Sensors:
    joints = ("torso", *limbs)
    return {"height": "m", **_angles(joints), "forward_velocity": "m/s", "vertical_velocity": "m/s", **_turning(joints)}


def _ant() -> Sensors:
    joints = [f"{joint}_{leg}" for leg in range(1, 5) for joint in ("hip", "ankle")]
    wrench = {f"{kind}_{axis}": unit for kind, unit in (("torque", "N m"), ("force", "N")) for axis in "xyz"}
    return {
        "height": "m",
        **{f"orientation.{part}": "" for part in "wxyz"},
        **_angles(joints),
        **{f"velocity.{axis}": "m/s" for axis in "xyz"},
        **{f"angular_velocity.{axis}": "rad/s" for axis in "xyz"},
        **_turning(joints),
        **{f"contact.{body}.{part}": unit for body in range(1, 14) for part, unit in wrench.items()},
    }


_LEG = ("thigh", "leg", "foot")
_CAR = {"position": "", "velocity": ""}
_CART, _POLE = {"cart_position": "m", "cart_velocity": "m/s"}, {**_angles(["pole"]), **_turning(["pole"])}

SENSORS: dict[str, Sensors] = {
    "Hopper": _planar(*_LEG),
    "Walker2d": _planar(*(f"{side}_{joint}" for side in ("right", "left") for joint in _LEG)),
    "HalfCheetah": _planar(*(f"{end}_{joint}" for end in ("back", "front") for joint in ("thigh", "shin", "foot"))),
    "Ant": _ant(),
    "CartPole": _CART | _POLE,
    "InvertedPendulum": {"cart_position": "m", "pole_angle": "rad"} | _CART | _POLE,
    "Pendulum": {"cos_angle": "", "sin_angle": "", "angular_velocity": "rad/s"},
    "MountainCar": _CAR,
    "MountainCarContinuous": _CAR,
}


def sensors_of(env_id: str) -> Sensors:
    """Those of any of its versions, with the default options."""
    return SENSORS.get(env_id.rpartition("-v")[0], {})
