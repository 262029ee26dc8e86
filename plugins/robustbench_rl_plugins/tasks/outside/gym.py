"""A task from any registered Gymnasium environment."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from robustbench_rl.plugin import BuildContext, InputError, Task, file_sha256
from robustbench_rl_plugins.local_imports import import_module
from robustbench_rl_plugins.tasks import locomotion, quiet_mujoco, too_new_mujoco
from robustbench_rl_plugins.tasks.outside import EnvConfig, GymConfig, adapting, batched, options
from robustbench_rl_plugins.tasks.outside.wrappers import Env

REGISTERING = ("highway_env", "ale_py", "gymnasium_robotics")  # their ids exist only once they are imported


def build(config: GymConfig) -> Task:
    return from_id(config.id, config)[0]


def from_id(
    env_id: str, config: EnvConfig, recorded: Mapping[str, Any] | None = None, **fields: Any
) -> tuple[Task, gymnasium.Space[Any]]:
    """The task, and the environment's own action space. The config's options override a dataset's `recorded` ones."""
    spec, given = registered(env_id), options.read(config.options)
    arguments = {**(recorded or {}), **given, **({"max_episode_steps": config.horizon} if config.horizon else {})}
    source = spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__module__", "")
    if "mujoco" in source or "robotics" in source:
        quiet_mujoco()

    def make(**more: Any) -> Env:
        return gymnasium.make(spec.id, **arguments | more)

    try:
        env = make()
    except AssertionError as error:
        raise (source.startswith("gymnasium_robotics") and too_new_mujoco(spec.id)) or error from None
    except TypeError as error:
        if not given:
            raise
        cause = str(error).partition(" was raised from")[0]
        raise InputError(f"{spec.id} does not take {config.options}: {cause}. Correct the options") from None
    with closing(env):
        module = type(env.unwrapped).__module__
        # These files are part of the keys of weights. `sources` covers all that they import.
        installed = adapting.distributions(env) or module.startswith("gymnasium.")
        own = {env_id.rpartition(":")[0], "" if installed else module}
        files = {name: file for name in sorted(own) if (file := getattr(sys.modules.get(name), "__file__", None))}
        hashes = {name: file_sha256(Path(file)) for name, file in files.items() if Path(file).is_file()}
        fields["hashes"] = hashes | fields.get("hashes", {})
        if batched.serves(env_id, spec, arguments):
            fields["make_envs"] = partial(batched.TimedWalkers, spec.id, adapting.time_limit(env))
            fields |= locomotion.practice_fields(spec.id)
        return adapting.task_of(env, make, config, env_id=spec.id, env_options=arguments, **fields), env.action_space


def sources(context: BuildContext[Any]) -> list[Any]:
    """The module that the user names, and the code of the environment, of its wrappers and of its options."""
    config, spec = context.config, gymnasium.spec(context.task.env_id)
    module = (config.id if isinstance(config, GymConfig) else config.env or "").rpartition(":")[0]
    wrappers = [wrapper.entry_point for wrapper in spec.additional_wrappers]
    named = [*filter(callable, spec.kwargs.values()), *adapting.named_code(config)]
    return [*filter(None, [module, spec.entry_point, *wrappers, *named])]


def registered(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    for package in REGISTERING:
        if name not in gymnasium.registry and find_spec(package):
            importlib.import_module(package)
    try:
        return gymnasium.spec(name)
    except gymnasium.error.Error as error:
        advice = "For your own, write module:Id. Adroit and Kitchen need: pip install gymnasium-robotics"
        raise InputError(f"no environment is registered as '{name}'. {error} {advice}") from None


def walker_warnings(dataset: str, env_id: str) -> tuple[str, ...]:
    """For a dataset from Walker2d-v4 or earlier."""
    warning = (
        f"{dataset} seems to be from Walker2d-v4 or earlier. Walker2d-v5 changed one foot's friction, so its scores "
        "differ from those published. To compare with them, use env=Walker2d-v4"
    )
    return (warning,) if env_id.endswith("Walker2d-v5") else ()
