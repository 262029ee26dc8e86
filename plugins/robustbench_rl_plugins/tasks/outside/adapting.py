"""From a way to make a Gymnasium environment to a task."""

import copy
import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, flatten
from gymnasium.wrappers import TimeLimit

from robustbench_rl.plugin import GymEnvs, InputError, Task, choices_in, file_sha256, runs_on_mujoco
from robustbench_rl_plugins.tasks import quiet_mujoco
from robustbench_rl_plugins.tasks.outside import EnvConfig, options, spaces, wrappers
from robustbench_rl_plugins.tasks.outside.wrappers import Env, layers
from robustbench_rl_plugins.tasks.sensors import sensors_of

ENDLESS = 10_000  # steps after which an environment with no time limit is taken never to end
TRIED_STEPS = 20
RULES = hashlib.sha256(b"masks, own reward, frozen statistics, unattacked categories").hexdigest()
MASK = "action_mask"
RESHAPED = (
    "the wrappers of {} change its reward. Returns count the reward of the environment inside them. "
    "To count theirs, give the task reward=wrapped"
)


class Adapted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Has a task's spaces, pays the environment's own reward, and stops an episode that will not end."""

    def __init__(self, env: Env, config: EnvConfig) -> None:
        super().__init__(env)
        wrappers.freeze(env)
        self._earnings = wrappers.Earnings(env) if config.reward == "own" and wrappers.is_wrapped(env) else None
        self._unlimited = time_limit(env) is None
        seen = env.observation_space
        self.layout = None if isinstance(seen, Box) and seen.shape else seen
        self._actions: Any = env.action_space
        self._start = getattr(self._actions, "start", 0)
        self._steps, self.reshaped = 0, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        seen, info = self._latest = super().reset(seed=seed, options=options)
        return self._flat(seen), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._earnings:
            self._earnings.total = 0.0
        seen, reward, ended, cut, info = super().step(self._as_theirs(action))
        self._steps, self._latest = self._steps + 1, (seen, info)
        if self._unlimited and self._steps >= ENDLESS and not (ended or cut):
            raise InputError(f"the environment has no time limit and did not end in {ENDLESS:,} steps. Give horizon=N")
        if self._earnings:
            self.reshaped |= not math.isclose(reward, self._earnings.total, rel_tol=1e-4, abs_tol=1e-6)
            reward = self._earnings.total
        return self._flat(seen), reward, ended, cut, info

    def mask(self) -> Any:
        """The present mask as the environment gives it, or None."""
        if self.env.has_wrapper_attr("action_masks"):
            found = self.env.get_wrapper_attr("action_masks")
            return found() if callable(found) else found
        return next((each[MASK] for each in self._latest if isinstance(each, Mapping) and MASK in each), None)

    def action_masks(self) -> Any:
        if (mask := self.mask()) is None:
            raise InputError(f"the environment gave no {MASK} at step {self._steps}. Give one always, or masks=false")
        return np.concatenate([*map(np.ravel, mask)]) if isinstance(mask, tuple | list) else np.ravel(mask)

    def _as_theirs(self, action: Any) -> Any:
        space = self._actions
        if isinstance(space, Box):
            return action if len(space.shape) == 1 else np.reshape(action, space.shape)
        if isinstance(space, Discrete):
            return int(action) + int(self._start)
        return (np.reshape(action, space.shape) + self._start).astype(space.dtype)

    def _flat(self, seen: Any) -> Any:
        return seen if self.layout is None else flatten(self.layout, seen)


def task_of(env: Env, make: Callable[..., Env], config: EnvConfig, *, env_id: str, **fields: Any) -> Task:
    """`env` is one that `make` has made. To be filmed, it is made with a `render_mode`. `fields` go to the task."""
    observations = spaces.frames(env.observation_space, env_id)
    actions = spaces.actions(wrappers.bounded_actions(env), env_id)
    wrappers.require_trained(env, rewards=config.reward == "wrapped")
    if simulated := is_simulated(env):
        quiet_mujoco()
    sample, horizon = Adapted(env, config), time_limit(env)
    steps = ENDLESS if horizon is None else TRIED_STEPS * wrappers.is_wrapped(env)
    masked = _try(sample, actions, steps, masks=config.masks and not isinstance(actions, Box))
    starts = np.ravel(getattr(env.action_space, "start", 0))
    task = Task(
        env_id=env_id,
        make_envs=fields.pop("make_envs", None) or partial(GymEnvs, lambda: Adapted(make(), config)),
        make_rendering_env=lambda: Adapted(make(render_mode="rgb_array"), config),
        observation_space=observations,
        observation_layout=sample.layout,
        sensors=_sensors(env),
        adjustable=runs_on_mujoco(env),
        attackable_keys=tuple(filter(None, config.attackable.split("+"))),
        action_space=actions,
        action_starts=tuple(starts.tolist()) if starts.any() else (),
        action_shape=shape if len(shape := env.action_space.shape or ()) > 1 else (),
        masked=masked,
        normalizes=wrappers.normalizes(env),
        clips_actions=True,
        horizon=horizon or ENDLESS,
        observation_range=(0, 255) if observations.dtype == "uint8" else None,
        min_return=config.min_return,
        max_return=config.max_return,
        libraries=(*(["mujoco"] if simulated else []), *distributions(env)),
        hashes=fields.pop("hashes", {}) | {name: file_sha256(Path(name)) for name in _files(config)},
        warnings=(*fields.pop("warnings", ()), *([RESHAPED.format(env_id)] if sample.reshaped else [])),
        **fields,
    )
    # A revision would discard every user's weights and datasets, so only the tasks that these rules change are marked.
    protects = task.attackable is not None and not task.attackable_keys
    if isinstance(env.observation_space, Box | Dict) and (masked or protects or sample.reshaped or task.normalizes):
        return replace(task, hashes={**task.hashes, "rules": RULES})
    return task


def _sensors(env: Env) -> Mapping[str, str]:
    """Its own `sensor_names`, or else the usual ones, if it is Gymnasium's and nothing has changed what it observes."""
    if env.has_wrapper_attr("sensor_names"):
        return env.get_wrapper_attr("sensor_names")
    usual = sensors_of(registered_id(env))
    plain = all(type(layer).__module__.startswith(("gymnasium.", "gymnasium_robotics.")) for layer in layers(env))
    changed = any(isinstance(layer, gymnasium.ObservationWrapper) for layer in layers(env))
    return usual if plain and not changed and env.observation_space.shape == (len(usual),) else {}


def time_limit(env: Env) -> int | None:
    return min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)


def registered_id(env: Env) -> str:
    """Or else the name of its class."""
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__


def is_simulated(env: Env) -> bool:
    """Whether MuJoCo runs it."""
    return any("mujoco" in kind.__module__ or "robotics" in kind.__module__ for kind in type(env.unwrapped).__mro__)


def distributions(env: Env) -> list[str]:
    package = type(env.unwrapped).__module__.partition(".")[0]
    return [] if package == "gymnasium" else [*_providers(package)]


@cache
def _providers(package: str) -> list[str]:
    """Finding them reads every installed distribution's list of files, which takes about a second."""
    return packages_distributions().get(package, [])


def named_code(config: EnvConfig) -> list[str]:
    """The texts among the options that look like `module.Class` or `module:function`."""
    names = {text.partition(":")[0] for text in options.texts(options.read(config.options)) if {".", ":"} & {*text}}
    modules = (name for name in names if all(word.isidentifier() for word in name.split(".")))
    return sorted(name for name in modules if not name.lower().endswith(".py") or Path(name).is_file())


def _files(config: EnvConfig) -> list[str]:
    """The texts among the options that are files, as MuJoCo's `xml_file` is."""
    return sorted({text for text in options.texts(options.read(config.options)) if _is_file(text)})


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # too long to be a path
        return False


def _try(env: Adapted, actions: Any, steps: int, *, masks: bool) -> bool:
    """Whether it masks its actions. Playing at random also refuses one that never ends, before anything runs."""
    if not (steps or masks):
        return False
    env.reset(seed=10**9)
    masked, actions = masks and env.mask() is not None, copy.deepcopy(actions)
    actions.seed(0)
    for _ in range(steps):
        action = _allowed_action(env.action_masks(), actions) if masked else actions.sample()
        if any(env.step(action)[2:4]):
            break
    return masked


def _allowed_action(mask: Any, actions: Any) -> Any:
    choices = choices_in(actions)
    if len(mask) != sum(choices):
        raise InputError(
            f"a mask of {actions} has {sum(choices)} values, not {len(mask)}. Mend it, or give masks=false"
        )
    draws = (1 + actions.np_random.random(len(mask))) * (mask != 0)
    return np.reshape([part.argmax() for part in np.split(draws, np.cumsum(choices)[:-1])], actions.shape)
