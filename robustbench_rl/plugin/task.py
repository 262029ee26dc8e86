"""A task: environments, data, and the rules by which it is scored."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from robustbench_rl.errors import InputError, hint
from robustbench_rl.plugin.datasets import Recipe, StoredDataset
from robustbench_rl.plugin.envs import Envs, GymEnvs
from robustbench_rl.plugin.physics import runs_on_mujoco

if TYPE_CHECKING:
    import gymnasium
    from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
    from numpy.typing import NDArray

_NOISE = ("none", "gaussian:eps=0.1", "uniform:eps=0.1")
DISCRETE_ATTACKS = (*_NOISE, "pgd:eps=0.1")
CONTINUOUS_ATTACKS = (*_NOISE, "mad:eps=0.1", "minq:eps=0.1", "pgd:eps=0.05", "pgd:eps=0.1")
SENSOR_NOISE = ("gaussian:eps=0.05", "gaussian:eps=0.1", "gaussian:eps=0.15", "uniform:eps=0.1")
MASKS = (1, 3)
SENSOR_BIAS, LATE_OR_LOST = "bias:eps=0.05", ("delay:steps=1", "dropout:rate=0.5")
LADDER = (0.00625, 0.0125, 0.025, 0.05, 0.1)
BRIGHTEST = 255

PLAIN_ACTIONS = "discrete-or-continuous-actions"
UNMASKED_ACTIONS = "unmasked-actions"
NUMERIC_OBSERVATIONS = "numeric-observations"
MUJOCO_PHYSICS = "mujoco-physics"


def choices_in(space: Any) -> tuple[int, ...]:
    """The options in each part of an action. Discrete has one part, a bit has two options, and a Box has none."""
    if hasattr(space, "nvec"):
        return tuple(map(int, space.nvec))
    return () if not hasattr(space, "n") else (2,) * space.shape[0] if space.shape else (int(space.n),)


def _numeric(space: Any, key: str = "", only: tuple[str, ...] = ()) -> list[bool]:
    """For each value of a flattened observation, whether an error on it has a size. `only` chooses among its keys."""
    from gymnasium.spaces import Box, Dict, Tuple, flatdim

    if key == "action_mask" or not isinstance(space, Dict | Tuple):
        return [isinstance(space, Box) and key != "action_mask"] * flatdim(space)
    parts = space.items() if isinstance(space, Dict) else (("", each) for each in space)
    return [value and (name in only or not only) for name, part in parts for value in _numeric(part, name)]


def _parts(space: Any, name: str = "") -> list[str]:
    """For each value of a flattened observation: its keys, and its place within them, joined by dots."""
    from gymnasium.spaces import Dict, Tuple, flatdim

    if isinstance(space, Dict | Tuple):
        parts = space.items() if isinstance(space, Dict) else enumerate(space)
        return [each for key, part in parts for each in _parts(part, f"{name}.{key}")]
    size = flatdim(space)
    return [f"{name}.{place}"[1:] if size > 1 or not name else name[1:] for place in range(size)]


def _plain(name: str) -> str:
    """A sensor's name, whatever its letter case and whatever stands between its words."""
    return re.sub(r"[\s_/-]+", "_", name.strip().casefold())


def _scaled(attacks: tuple[str, ...], scale: int) -> tuple[str, ...]:
    return tuple(re.sub(r"[\d.]+$", lambda eps: f"{float(eps[0]) * scale:g}", attack) for attack in attacks)


@dataclass(frozen=True, kw_only=True)
class References:
    """The returns that score 0 and 100, and whose they are."""

    low: float
    high: float
    source: str

    def normalized(self, value: float) -> float:
        """A return on that scale."""
        return 100 * (value - self.low) / (self.high - self.low)


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """Building one should be quick and import no torch: planning does it before anything is loaded."""

    env_id: str
    env_options: Mapping[str, Any] | None = field(default_factory=dict)
    """What `gymnasium.make(env_id)` needs to rebuild it, which collected datasets record. None where it cannot."""
    make_envs: Callable[[int], Envs]
    make_device_envs: Callable[[int, Any], Any] | None = None
    """From a count and a torch device to the same `Envs` in tensors, so that scoring on a GPU stays there."""
    make_practice_envs: Callable[[int], Envs] | None = None
    """Quicker environments with the same dynamics, but for rounding. They serve training, and never a score."""
    make_device_practice_envs: Callable[[int, Any], Any] | None = None
    """The same in tensors, so that training on a GPU stays there. The default is `make_device_envs`."""
    practice_width: int = 0
    """How many practice episodes are cheap to play at once. A search's effort grows with it. The default is a shard."""
    copyable: bool = False
    """Whether its environments, those in tensors too, are `CopyableEnvs`, so that an attack can look ahead."""
    adjustable: bool = False
    """Whether its environments are `AdjustableEnvs`, so that a fault can change their physics."""
    observation_space: gymnasium.spaces.Box
    """One frame, as the attack sees it."""
    observation_layout: Any = None
    """Where a frame is what `gymnasium.spaces.flatten` makes of an observation: that observation's space.

    It may be a Dict, or categories, such as Discrete and MultiDiscrete, which a frame holds one-hot.
    """
    sensors: Mapping[str, str] = field(default_factory=dict)
    """The name and the unit of each dimension of a frame, in order, as in `{"angle": "rad", "speed": "rad/s"}`."""
    attackable_keys: tuple[str, ...] = ()
    """The keys of that Dict which an attack may change. The default is all but categories and an `action_mask`."""
    action_space: Box | Discrete | MultiDiscrete | MultiBinary
    """Choices count from 0, and any other action is a vector."""
    action_starts: tuple[int, ...] = ()
    """Where the environment counts its choices from other than 0: what is added to each part on its way there."""
    action_shape: tuple[int, ...] = ()
    """Where the environment takes an action with several axes: the shape that it is given on its way there."""
    masked: bool = False
    """Whether its environments are `MaskedEnvs`. A victim then takes only the actions that they allow."""
    normalizes: bool = False
    """Whether its environments normalise their observations themselves, by fixed statistics."""
    clips_actions: bool = False
    """Whether continuous actions are clipped to their bounds. Otherwise one outside them is taken, and flagged."""
    horizon: int
    """Episodes are cut after this many steps."""
    terminates: Callable[[Any], Any] | None = None
    """The rule for an episode's end, for a learned model: from a tensor of frames to True where one is the last."""
    frames: int = 1
    """The policy sees this many frames, oldest first, joined along their first axis."""
    observation_range: tuple[float, float] | None = None
    """Where observations have a valid range, as pixels do, attacks stay inside it."""
    dataset: Recipe | StoredDataset | None = None
    references: References | None = None
    min_return: float | None = None
    """A floor that no episode's return can go below, whatever the policy does."""
    max_return: float | None = None
    standard_attacks: tuple[str, ...] = ()
    """An entry ranks by its lowest mean under these. The default depends on the kind of action.

    For pixels from 0 to 255, the default's budgets are 255 times as large.
    """
    noise_attacks: tuple[str, ...] = ()
    """The `noise` track's. The default is noise, a bias, late and lost readings and, in a vector, hidden sensors."""
    ladder: tuple[float, ...] = ()
    """The `adversary` track's budgets, rising. An undefended agent should keep most at the first, little at the last.

    The default doubles from 0.00625 to 0.1. It and the default noise grow for pixels as the standard attacks do.
    """
    adversary: str = "auto"
    """The attack that is run at each of those budgets, as a spec without its `eps`."""
    radii: tuple[float, ...] = ()
    """The `certified` track's ℓ₂ budgets for an episode. The default is the ladder's."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values that components may take as their defaults here, such as `norm`, `per` and `sigma`."""
    episodes: int = 50
    certificate_episodes: int = 200
    shard_size: int = 20
    """Episodes that share their random streams, so a change needs a new revision. They are played as one batch."""
    joined_shards: int = 1
    """How many shards a CPU scores as one batch. More is quicker where environments are cheap, and changes rounding."""
    family: str | None = None
    """Tasks that differ only in their dataset name one family, and share agents that train online."""
    hashes: Mapping[str, str] = field(default_factory=dict)
    """Of the user's code or data behind the task, by name. When one changes, nothing stored is reused."""
    libraries: tuple[str, ...] = ()
    """Distributions whose versions affect the dynamics, to be recorded in results."""
    make_rendering_env: Callable[[], gymnasium.Env[Any, Any]] | None = None
    """For videos: one environment that plays the same episodes, and whose `render` returns an RGB array."""
    warnings: tuple[str, ...] = ()
    """What the user must be told, once for a command, because it may make the scores mislead."""

    def __post_init__(self) -> None:
        for key in self.attackable_keys:
            if not isinstance(keys := self.observation_layout, Mapping):
                raise InputError(f"{self.env_id} observes an array, which has no keys. Leave the attackable keys out")
            if key not in keys.keys():  # noqa: SIM118 (`in` asks a space whether it holds a value)
                raise InputError(f"the observations of {self.env_id} have no key '{key}'. {hint(key, map(str, keys))}")
            if not any(_numeric(keys[key], key)):
                raise InputError(f"'{key}' holds categories or a mask, which no attack changes. Name other keys")
        scale = BRIGHTEST if self._attacks_pixels() else 1
        attacks = DISCRETE_ATTACKS if self.choices else CONTINUOUS_ATTACKS
        ladder = tuple(map(float, self.ladder)) or tuple(float(f"{eps * scale:g}") for eps in LADDER)
        filled = {
            "standard_attacks": self.standard_attacks or _scaled(attacks, scale),
            "noise_attacks": self.noise_attacks or self._usual_noise(scale),
            "ladder": ladder,
            "radii": tuple(map(float, self.radii)) or ladder,
            "sensors": self.sensors if isinstance(self.sensors, Mapping) else dict.fromkeys(self.sensors, ""),
            "practice_width": self.practice_width or self.shard_size,
        }
        for name, value in filled.items():
            object.__setattr__(self, name, value)
        for name, sizes in (("ladder", self.ladder), ("radii", self.radii)):
            if not all(low < high for low, high in pairwise((0, *sizes, math.inf))):
                raise InputError(f"the {name} of {self.env_id} must be above zero, finite and rising, not {sizes}")

    def _usual_noise(self, scale: int) -> tuple[str, ...]:
        *normal, uniform, bias = _scaled((*SENSOR_NOISE, SENSOR_BIAS), scale)
        shape, chosen = getattr(self.observation_space, "shape", None) or (), self.attackable
        size = 0 if len(shape) != 1 else math.prod(shape) if chosen is None else int(chosen.sum())
        masks = sorted({min(dims, size // 2) for dims in MASKS} - {0})  # at least half stays in sight
        return *normal, f"{uniform},norm=linf", *(f"mask:dims={dims}" for dims in masks), bias, *LATE_OR_LOST

    def _attacks_pixels(self) -> bool:
        space, chosen = self.observation_space, self.attackable
        if not hasattr(space, "low") or (chosen is not None and not chosen.any()):
            return False
        low, high = (end if chosen is None else end[chosen] for end in (space.low, space.high))
        if self.observation_range:
            low, high = (end.astype(float).clip(*self.observation_range) for end in (low, high))
        return bool((low == 0).all() and (high == BRIGHTEST).all())

    @classmethod
    def from_gymnasium(cls, env_id: str, **fields: Any) -> Task:
        """A task over a registered Gymnasium environment. `fields` are any of the class's own."""
        import gymnasium

        make = partial(gymnasium.make, env_id, max_episode_steps=fields.get("horizon"))
        with make() as env:
            if env.spec is None or env.spec.max_episode_steps is None:
                raise InputError(f"{env_id} has no time limit, so its task needs a horizon")
            found: dict[str, Any] = {
                "make_envs": partial(GymEnvs, make),
                "make_rendering_env": partial(make, render_mode="rgb_array"),
                "observation_space": env.observation_space,
                "action_space": env.action_space,
                "masked": env.has_wrapper_attr("action_masks"),
                "adjustable": "make_envs" not in fields and runs_on_mujoco(env),
                "clips_actions": True,
                "horizon": env.spec.max_episode_steps,
            }
        return cls(env_id=env_id, **found | fields)

    def practice_envs(self, count: int) -> Envs:
        """The quickest environments to train in."""
        return (self.make_practice_envs or self.make_envs)(count)

    @property
    def for_practice(self) -> Task:
        """The same task in those environments, on any device."""
        on_device = self.make_device_practice_envs or self.make_device_envs
        adjustable = self.adjustable and not self.make_practice_envs
        return replace(self, make_envs=self.practice_envs, make_device_envs=on_device, adjustable=adjustable)

    @cached_property
    def sensor_names(self) -> tuple[str, ...]:
        """One for each dimension of a frame: its name in `sensors`, or else its key or its index. Images have none."""
        if len(shape := self.observation_space.shape) != 1:
            return ()
        if not self.sensors:
            layout = self.observation_layout
            return tuple(map(_plain, _parts(self.observation_space if layout is None else layout)))
        if len({*map(_plain, self.sensors)}) != shape[0] or len(self.sensors) != shape[0]:
            raise InputError(f"{self.env_id} observes {shape[0]} values, so it needs as many different sensor names")
        for name in self.sensors:
            if "/" in name or name.strip().isdecimal() or not name.strip():
                raise InputError(f"'{name}' cannot name a sensor of {self.env_id}. Use words, with no / in them")
        return tuple(self.sensors)

    def sensors_named(self, word: str, *, strict: bool = True) -> list[int]:
        """The dimensions that an index, a sensor's name, or the part of several names before a dot stands for."""
        if (places := self._sensor_places.get(_plain(word), [])) or not strict:
            return places
        names, last = self.sensor_names, len(self.sensor_names) - 1
        advice = "" if names[0] == "0" else f"{hint(word, names)} "
        raise InputError(f"{self.env_id} has no sensor {word[:60]!r}. {advice}Indices run from 0 to {last}.")

    @cached_property
    def _sensor_places(self) -> dict[str, list[int]]:
        names, groups = [*map(_plain, self.sensor_names)], dict[str, list[int]]()
        for place, name in enumerate(names):
            for dot in re.finditer(r"\.", name):
                groups.setdefault(name[: dot.start()], []).append(place)
        return groups | {word: [place] for place, name in enumerate(names) for word in (name, str(place))}

    @cached_property
    def attackable(self) -> NDArray[Any] | None:
        """True in each dimension of a frame that an attack may change. None where it may change them all."""
        if self.observation_layout is None:
            return None
        import numpy as np

        chosen = np.array(_numeric(self.observation_layout, only=self.attackable_keys))
        return chosen if self.attackable_keys or not chosen.all() else None

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The options in each part of an action, or () if actions are continuous."""
        return choices_in(self.action_space)

    @cached_property
    def discrete(self) -> bool:
        """Whether an action is one index. MultiDiscrete and MultiBinary actions are not."""
        return hasattr(self.action_space, "n") and not self.action_space.shape

    @property
    def action_size(self) -> int:
        """The width of a policy's output: the number of action dimensions, or of the options in all its parts."""
        return sum(self.choices) or math.prod(self.action_space.shape or ())

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one stack of frames."""
        first, *rest = self.observation_space.shape
        return (first * self.frames, *rest)

    @property
    def offers(self) -> frozenset[str]:
        """What components can need of a task."""
        actions = "discrete" if self.discrete else "multi-discrete" if self.choices else "continuous"
        return frozenset(
            {
                f"{actions}-actions",
                *([] if actions == "multi-discrete" else [PLAIN_ACTIONS]),
                "action-masks" if self.masked else UNMASKED_ACTIONS,
                *([NUMERIC_OBSERVATIONS] if self.attackable is None or self.attackable.any() else []),
                "vector-observations" if len(self.input_shape) == 1 else "image-observations",
                *(["dataset"] if self.dataset else []),
                *(["copyable-simulators"] if self.copyable else []),
                *([MUJOCO_PHYSICS] if self.adjustable else []),
            }
        )
