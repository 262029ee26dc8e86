"""A task from the user's function that makes an environment."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from robustbench_rl.plugin import BuildContext, InputError, Task, file_sha256
from robustbench_rl_plugins.local_imports import module_of
from robustbench_rl_plugins.tasks import minari_data
from robustbench_rl_plugins.tasks.outside import FactoryConfig, adapting, options
from robustbench_rl_plugins.tasks.outside.wrappers import Env


def build(config: FactoryConfig) -> Task:
    module, name = module_of(config.factory, afresh=True)
    if not callable(factory := getattr(module, name, None)):
        raise InputError(f"{config.factory.rpartition(':')[0]} has no function '{name}'. Name the one that makes it")
    arguments, signature = options.read(config.options), inspect.signature(factory)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f'{name}{signature} cannot be called: {error}. Give its arguments as options="a=1"') from None

    def make(render_mode: str | None = None) -> Env:
        asks = render_mode and "render_mode" in signature.parameters
        env = factory(**arguments | ({"render_mode": render_mode} if asks else {}))
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{name} must return one gymnasium.Env, not {type(env).__name__}")
        if render_mode:
            env.unwrapped.render_mode = render_mode
        return TimeLimit(env, config.horizon) if config.horizon else env

    with make() as env, make() as other:
        if env.unwrapped is other.unwrapped:
            raise InputError(f"{name} returns the same environment at each call. Make a new one inside it")
        if config.horizon and (limit := adapting.time_limit(env)) != config.horizon:
            raise InputError(f"{name} cuts episodes at {limit} steps, so horizon cannot be longer. Raise its limit")
        file = getattr(module, "__file__", None)
        hashes = {"factory": file_sha256(Path(file))} if file and Path(file).is_file() else {}
        task = adapting.task_of(env, make, config, env_id=adapting.registered_id(env), env_options=None, hashes=hashes)
    if config.dataset:
        return replace(task, dataset=minari_data.stored(config.dataset, layout=task.observation_layout))
    return task


def sources(context: BuildContext[FactoryConfig]) -> list[Any]:
    return [context.config.factory, *adapting.named_code(context.config)]
