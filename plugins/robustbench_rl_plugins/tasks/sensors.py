"""The names and units of what well-known environments observe."""

from collections.abc import Iterable

Sensors = dict[str, str]


def _angles(joints: Iterable[str]) -> Sensors:
    return {f"{joint}_angle": "rad" for joint in joints}


def _turning(joints: Iterable[str]) -> Sensors:
    return {f"{joint}_velocity": "rad/s" for joint in joints}


def _group(name: str, unit: str, parts: Iterable[object] = "xyz") -> Sensors:
    return {f"{name}.{part}": unit for part in parts}


def _planar(*limbs: str) -> Sensors:
    joints = ("torso", *limbs)
    return {"height": "m", **_angles(joints), "forward_velocity": "m/s", "vertical_velocity": "m/s", **_turning(joints)}


def _ant() -> Sensors:
    joints = [f"{joint}_{leg}" for leg in range(1, 5) for joint in ("hip", "ankle")]
    wrench = {f"{kind}_{axis}": unit for kind, unit in (("torque", "N m"), ("force", "N")) for axis in "xyz"}
    return {
        "height": "m",
        **_group("orientation", "", "wxyz"),
        **_angles(joints),
        **_group("velocity", "m/s"),
        **_group("angular_velocity", "rad/s"),
        **_turning(joints),
        **{f"contact.{body}.{part}": unit for body in range(1, 14) for part, unit in wrench.items()},
    }


def _adroit(arm: Sensors, *others: Sensors) -> Sensors:
    """The hand's joints are numbered as in its model, from the tip."""
    counts = {"wrist": 2, "forefinger": 4, "middle_finger": 4, "ring_finger": 4, "little_finger": 5, "thumb": 5}
    hand = (_group(name, "rad", reversed(range(count))) for name, count in counts.items())
    return {name: unit for part in (arm, *hand, *others) for name, unit in part.items()}


def _places(*names: str, unit: str = "m") -> Sensors:
    return {sensor: unit for name in names for sensor in _group(name, unit)}


_ARM, _MOTION = _group("arm_angle", "rad"), _group("object_velocity", "m/s") | _group("object_spin", "rad/s")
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
    "AdroitHandDoor": _adroit(
        _ARM, _angles(["latch", "door"]), _places("palm", "handle", "palm_from_handle"), {"door_open": ""}
    ),
    "AdroitHandHammer": _adroit(
        _group("arm_angle", "rad", "xy"),
        {"nail_depth": "m"} | _MOTION | _places("palm", "object") | _group("object_angle", "rad"),
        _places("nail") | {"nail_force": "N"},
    ),
    "AdroitHandPen": _adroit(
        {},
        _places("object") | _MOTION | _places("direction", "target_direction", unit=""),
        _places("object_from_target") | _group("direction_error", ""),
    ),
    "AdroitHandRelocate": _adroit(
        _places("arm") | _ARM, _places("palm_from_object", "palm_from_target", "object_from_target")
    ),
    "FrankaKitchen": _group("arm", "rad", range(7))
    | _group("gripper", "m", range(2))
    | _group("arm_velocity", "rad/s", range(7))
    | _group("gripper_velocity", "m/s", range(2))
    | _group("objects", "", range(21))
    | _group("objects_velocity", "", range(20)),
}


def sensors_of(env_id: str) -> Sensors:
    """Those of any of its versions, with the default options."""
    return SENSORS.get(env_id.rpartition("-v")[0], {})
