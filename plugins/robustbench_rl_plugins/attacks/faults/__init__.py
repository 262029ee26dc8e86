"""Faults of sensors, actuators and physics: their keys, threats and sizes."""

from typing import Literal

from pydantic import Field

from robustbench_rl.plugin import AttackPlugin, Config, Size, Threat
from robustbench_rl_plugins.attacks.units import Units

METHOD = f"{__name__}.method"
SPREADS = 10
"""The largest error worth trying, in standard deviations of what it is added to."""
NOISE = Size(key="eps", limits=(SPREADS,), relative=True)
SIGNED = Size(key="eps", limits=(SPREADS, -SPREADS), relative=True)
STEPS = Size(key="steps", limits=(100,), whole=True, unit="steps")


class BiasConfig(Config):
    eps: float = Field(ge=-1e6, le=1e6, description="the error that is added, which may be negative")
    units: Units = "raw"


class DelayConfig(Config):
    steps: int = Field(ge=0, le=1_000, description="steps by which each value is late")


class DropoutConfig(Config):
    rate: float = Field(ge=0, le=1, description="the chance that one sensor's reading is lost at one step")


class StuckConfig(Config):
    after: int = Field(ge=0, le=10**9, description="steps after which the reading no longer changes")


class QuantizeConfig(Config):
    step: float = Field(ge=0, le=1e6, description="readings are rounded to the nearest multiple of this")
    units: Units = "raw"


class ActionNoiseConfig(Config):
    eps: float = Field(ge=0, le=1e6, description="the std, in the action's own units")


class GainConfig(Config):
    gain: float = Field(ge=-1e3, le=1e3, description="the factor on every action")


class PhysicsConfig(Config):
    mass: float = Field(default=1.0, ge=1e-3, le=1e3, description="the factor on every body's mass and inertia")
    friction: float = Field(default=1.0, ge=0, le=1e3, description="the factor on the friction of contacts")
    damping: float = Field(default=1.0, ge=0, le=1e3, description="the factor on the damping of joints")
    gravity: float = Field(default=1.0, ge=0, le=1e3, description="the factor on gravity")


class PushConfig(Config):
    force: float = Field(ge=-1e6, le=1e6, description="newtons, on the first body that can move")
    axis: Literal["x", "y", "z"] = Field(default="x", description="x, y or z: the world's axis along which it acts")
    after: int = Field(default=0, ge=0, le=10**9, description="steps before it starts")
    steps: int | None = Field(default=None, ge=1, le=10**9, description="steps for which it lasts; default: to the end")


def _within(eps: float, units: Units) -> Threat:
    return Threat(kind="bounded", norm="linf", eps=abs(eps), units=units)


def _factor(key: str, lowest: float, highest: float) -> Size:
    return Size(key=key, harmless=1, limits=(highest, lowest), unit="×")


FAULTS = [
    AttackPlugin(
        name="bias",
        summary="A constant error of eps on each sensor",
        config=BiasConfig,
        threat=lambda config: _within(config.eps, config.units),
        sizes=[SIGNED],
        factory=f"{METHOD}:Bias",
    ),
    AttackPlugin(
        name="drift",
        summary="An error that grows evenly from zero, and reaches eps at the horizon",
        config=BiasConfig,
        threat=lambda config: _within(config.eps, config.units),
        sizes=[SIGNED],
        factory=f"{METHOD}:Drift",
    ),
    AttackPlugin(
        name="delay",
        summary="Readings arrive some steps late, and the first one fills the gap",
        config=DelayConfig,
        threat=lambda config: Threat(kind="delay", amount=config.steps),
        sizes=[STEPS],
        factory=f"{METHOD}:Delay",
    ),
    AttackPlugin(
        name="dropout",
        summary="Each sensor loses readings at random, and holds its last one",
        config=DropoutConfig,
        threat=lambda config: Threat(kind="dropout", amount=config.rate),
        sizes=[Size(key="rate", limits=(1,))],
        factory=f"{METHOD}:Dropout",
    ),
    AttackPlugin(
        name="stuck",
        summary="After some steps, each sensor keeps the reading that it has then",
        config=StuckConfig,
        threat=lambda config: Threat(kind="stuck", amount=config.after),
        sizes=[Size(key="after", harmless=None, limits=(0,), whole=True, unit="steps")],
        factory=f"{METHOD}:Stuck",
    ),
    AttackPlugin(
        name="quantize",
        summary="Readings are rounded to multiples of a step",
        config=QuantizeConfig,
        threat=lambda config: _within(config.step / 2, config.units),
        sizes=[Size(key="step", limits=(2 * SPREADS,), relative=True)],
        factory=f"{METHOD}:Quantize",
    ),
    AttackPlugin(
        name="action-noise",
        summary="Independent Gaussian noise of std eps on each action",
        config=ActionNoiseConfig,
        threat=lambda config: Threat(kind="gaussian", on="actions", eps=config.eps),
        takes_sensors=False,
        sizes=[NOISE],
        factory=f"{METHOD}:ActionNoise",
    ),
    AttackPlugin(
        name="action-delay",
        summary="Actions are taken some steps late, and zeros come first",
        config=DelayConfig,
        threat=lambda config: Threat(kind="delay", on="actions", amount=config.steps),
        takes_sensors=False,
        sizes=[STEPS],
        factory=f"{METHOD}:ActionDelay",
    ),
    AttackPlugin(
        name="action-gain",
        summary="Every action is multiplied by a gain",
        config=GainConfig,
        threat=lambda config: Threat(kind="factor", on="actions", amount=abs(config.gain - 1)),
        takes_sensors=False,
        sizes=[_factor("gain", 0, 10)],
        factory=f"{METHOD}:ActionGain",
    ),
    AttackPlugin(
        name="physics",
        summary="Factors on MuJoCo's mass, friction, damping and gravity",
        config=PhysicsConfig,
        threat=lambda config: Threat(kind="factor", on="physics", amount=max(abs(each - 1) for _, each in config)),
        takes_sensors=False,
        sizes=[
            _factor("mass", 0.1, 10),
            _factor("friction", 0, 10),
            _factor("damping", 0, 10),
            _factor("gravity", 0, 10),
        ],
        factory=f"{METHOD}:Factors",
    ),
    AttackPlugin(
        name="push",
        summary="A steady force on the robot's first body, in MuJoCo",
        config=PushConfig,
        threat=lambda config: Threat(kind="force", on="physics", amount=abs(config.force)),
        takes_sensors=False,
        sizes=[Size(key="force", limits=(1_000, -1_000), unit="N")],
        factory=f"{METHOD}:Push",
    ),
]
