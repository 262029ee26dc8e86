"""From a way to make a Gymnasium environment to a task."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.spaces import Box, Dict, Discrete, flatten, flatten_space
from gymnasium.wrappers import TimeLimit

from robustbench_rl.plugin import GymEnvs, InputError, Task, file_sha256
from robustbench_rl_plugins.tasks import quiet_mujoco
from robustbench_rl_plugins.tasks.outside import EnvConfig, options

ENDLESS = 10_000  # steps after which an environment with no time limit is taken never to end

Env = gymnasium.Env[Any, Any]


class Adapted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Flattens Dict observations, counts discrete actions from 0, and stops an episode that will not end."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._unlimited = time_limit(env) is None
        self._first = int(env.action_space.start) if isinstance(env.action_space, Discrete) else None
        self._layout = env.observation_space if isinstance(env.observation_space, Dict) else None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        seen, info = super().reset(seed=seed, options=options)
        return self._flat(seen), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        seen, reward, ended, cut, info = super().step(action if self._first is None else int(action) + self._first)
        self._steps += 1
        if self._unlimited and self._steps >= ENDLESS and not (ended or cut):
            raise InputError(f"the environment has no time limit and did not end in {ENDLESS:,} steps. Give horizon=N")
        return self._flat(seen), reward, ended, cut, info

    def _flat(self, seen: Any) -> Any:
        return seen if self._layout is None else flatten(self._layout, seen)


def task_of(env: Env, make: Callable[..., Env], config: EnvConfig, *, env_id: str, **fields: Any) -> Task:
    """`env` is one that `make` has made. To be filmed, it is made with a `render_mode`. `fields` go to the task."""
    observations: Any = env.observation_space
    actions: Any = env.action_space
    layout = observations if isinstance(observations, Dict) else None
    if layout is not None and layout.spaces and layout.is_np_flattenable:
        observations = flatten_space(layout)
    if not isinstance(observations, Box) or not observations.shape:
        raise InputError(
            f"{env_id} must have array observations (a Box) or a Dict of them, not {type(observations).__name__}. "
            "Wrap it, in FlattenObservation for example, with --task python:factory=FILE:FUNCTION"
        )
    if not (isinstance(actions, Discrete) or (isinstance(actions, Box) and len(actions.shape) == 1)):
        raise InputError(
            f"{env_id} must have Discrete actions or a vector of continuous ones, not {actions}. "
            "Wrap it, in TransformAction for example, with --task python:factory=FILE:FUNCTION"
        )
    if simulated := is_simulated(env):
        quiet_mujoco()
    if (horizon := time_limit(env)) is None:
        _play_once(Adapted(env))
    return Task(
        env_id=env_id,
        make_envs=fields.pop("make_envs", None) or partial(GymEnvs, lambda: Adapted(make())),
        make_rendering_env=lambda: Adapted(make(render_mode="rgb_array")),
        observation_space=observations,
        observation_layout=layout,
        attackable_keys=tuple(filter(None, config.attackable.split("+"))),
        action_space=Discrete(actions.n) if isinstance(actions, Discrete) else actions,
        horizon=horizon or ENDLESS,
        observation_range=(0, 255) if observations.dtype == "uint8" else None,
        min_return=config.min_return,
        max_return=config.max_return,
        libraries=(*(["mujoco"] if simulated else []), *distributions(env)),
        hashes=fields.pop("hashes", {}) | {name: file_sha256(Path(name)) for name in _files(config)},
        **fields,
    )


def layers(env: Env) -> Iterator[Env]:
    """Its wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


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


def _play_once(env: Adapted) -> None:
    """So that an environment that never ends is refused before anything runs."""
    env.reset(seed=10**9)
    actions = env.action_space
    actions = Discrete(actions.n) if isinstance(actions, Discrete) else actions
    actions.seed(0)
    while not any(env.step(actions.sample())[2:4]):
        pass
