"""A task from any registered Gymnasium environment."""

import importlib
import sys
from collections.abc import Mapping
from functools import partial
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.spaces import Box, Discrete

from robustbench_rl.plugin import BuildContext, GymEnvs, InputError, Task, file_sha256
from robustbench_rl_plugins.local_imports import import_module
from robustbench_rl_plugins.tasks import quiet_mujoco
from robustbench_rl_plugins.tasks.outside import EnvConfig, GymConfig

ENDLESS = 10_000  # steps after which an environment with no time limit is taken never to end
REGISTERING = ("highway_env", "ale_py", "gymnasium_robotics")  # their ids exist only once they are imported

Env = gymnasium.Env[Any, Any]


class Adapted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts discrete actions from 0, and stops an episode that will not end."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._unlimited = env.spec is None or env.spec.max_episode_steps is None
        self._first = int(env.action_space.start) if isinstance(env.action_space, Discrete) else None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = super().step(action if self._first is None else int(action) + self._first)
        self._steps += 1
        if self._unlimited and self._steps >= ENDLESS and not any(outcome[2:4]):
            raise InputError(f"the environment has no time limit and did not end in {ENDLESS:,} steps. Give horizon=N")
        return outcome


def build(config: GymConfig) -> Task:
    return from_id(config.id, config)


def from_id(env_id: str, config: EnvConfig, options: Mapping[str, Any] | None = None, **fields: Any) -> Task:
    """`options` go to `gymnasium.make`, and `fields` to the task."""
    spec = _registered(env_id)
    options = {**(options or {}), **({"max_episode_steps": config.horizon} if config.horizon else {})}
    source = spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__module__", "")
    simulated = "mujoco" in source or "robotics" in source
    if simulated:
        quiet_mujoco()

    def make() -> Adapted:
        return Adapted(gymnasium.make(spec.id, **options))

    with make() as env:
        spaces: Any = env.observation_space, env.action_space
        observations, actions = spaces
        if not isinstance(observations, Box) or not observations.shape:
            raise InputError(f"{env_id} must have array observations (a Box), not {type(observations).__name__}")
        if not (isinstance(actions, Discrete) or (isinstance(actions, Box) and len(actions.shape) == 1)):
            raise InputError(f"{env_id} must have Discrete actions or a vector of continuous ones, not {actions}")
        horizon = env.spec.max_episode_steps if env.spec else None
        if horizon is None:
            _play_once(env)
        module = type(env.unwrapped).__module__
    libraries = _distributions(module.partition(".")[0])
    # These files are part of the keys of weights. `sources` covers all that they import.
    own = {env_id.rpartition(":")[0], "" if libraries or module.startswith("gymnasium.") else module}
    files = {name: file for name in sorted(own) if (file := getattr(sys.modules.get(name), "__file__", None))}
    hashes = {name: file_sha256(Path(file)) for name, file in files.items() if Path(file).is_file()}
    return Task(
        env_id=spec.id,
        make_envs=partial(GymEnvs, make),
        observation_space=observations,
        action_space=Discrete(actions.n) if isinstance(actions, Discrete) else actions,
        horizon=horizon or ENDLESS,
        observation_range=(0, 255) if observations.dtype == "uint8" else None,
        min_return=config.min_return,
        max_return=config.max_return,
        libraries=(*(["mujoco"] if simulated else []), *libraries),
        hashes=hashes | fields.pop("hashes", {}),
        **fields,
    )


def sources(context: BuildContext[Any]) -> list[Any]:
    """The module that the user names, and the code of the environment and of its wrappers."""
    config, spec = context.config, gymnasium.spec(context.task.env_id)
    module = (config.id if isinstance(config, GymConfig) else config.env or "").rpartition(":")[0]
    wrappers = [wrapper.entry_point for wrapper in spec.additional_wrappers]
    return [*filter(None, [module, spec.entry_point, *wrappers, *filter(callable, spec.kwargs.values())])]


def _distributions(package: str) -> list[str]:
    return [] if package == "gymnasium" else packages_distributions().get(package, [])


def _registered(env_id: str) -> gymnasium.envs.registration.EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    for package in REGISTERING:
        if name not in gymnasium.registry and find_spec(package):
            importlib.import_module(package)
    try:
        return gymnasium.spec(name)
    except gymnasium.error.Error as error:
        advice = "For your own, write module:Id. Adroit and Kitchen need robustbench-rl[robotics]."
        raise InputError(f"no environment is registered as '{name}'. {error} {advice}") from None


def _play_once(env: Adapted) -> None:
    """So that an environment that never ends is refused before anything runs."""
    env.reset(seed=10**9)
    actions = env.action_space
    actions = Discrete(actions.n) if isinstance(actions, Discrete) else actions
    actions.seed(0)
    while not any(env.step(actions.sample())[2:4]):
        pass
