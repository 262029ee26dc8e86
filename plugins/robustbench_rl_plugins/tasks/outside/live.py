"""A task from a `gymnasium.Env` that a Python caller passes. Episodes are played in copies of it."""

import copy
import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence
from pydantic import Field, create_model

from robustbench_rl.plugin import InputError, Task, TaskPlugin
from robustbench_rl_plugins.tasks.outside import EnvConfig, adapting
from robustbench_rl_plugins.tasks.outside.wrappers import Env, frozen

COMPARED_STEPS = 20


def adopt(value: Any) -> TaskPlugin | None:
    """An `attackable` attribute on the environment chooses among the keys of a Dict observation."""
    if not isinstance(value, gymnasium.Env):
        return None
    keys = value.get_wrapper_attr("attackable") if value.has_wrapper_attr("attackable") else ()
    chosen = Field(default=keys if isinstance(keys, str) else "+".join(keys), validate_default=True)
    return TaskPlugin(
        name="live-" + re.sub(r"[^a-z0-9]+", "-", adapting.registered_id(value).lower()).strip("-"),
        config=create_model("LiveEnvConfig", __base__=EnvConfig, attackable=(str, chosen)),
        factory=partial(_build, value),
    )


def _build(env: Env, config: EnvConfig) -> Task:
    with frozen(env):
        duplicate, template = _copying(env)

    def make(render_mode: str | None = None) -> Env:
        made = duplicate(template)
        if render_mode or made.render_mode == "human":
            made.unwrapped.render_mode = render_mode
        return made

    with closing(make()) as sample:
        return adapting.task_of(sample, make, config, env_id=adapting.registered_id(env), env_options=None)


def _copying(env: Env) -> tuple[Callable[[Env], Env], Env]:
    """A way to copy it, and a first copy. A copy counts only if it plays as the original does."""
    found = []
    for duplicate in (_with_its_state, copy.deepcopy):
        with suppress(Exception):
            template = duplicate(env)
            with duplicate(template) as trial:
                found.append((duplicate, template, _opening(trial)))
    expected = _opening(env)
    for duplicate, template, played in found:
        if data_equivalence(played, expected, exact=True):
            return duplicate, template
    cause = "plays differently from its copy, from the same seed" if found else "cannot be copied"
    raise InputError(
        f"episodes are played in copies of a live environment, and {adapting.registered_id(env)} {cause}. "
        'Make it in a function, and pass task="python:factory=FILE:FUNCTION"'
    )


def _with_its_state(env: Env) -> Env:
    """Left to itself, a MuJoCo environment is copied by its constructor, and loses any change to its model."""
    inner = env.unwrapped
    twin = object.__new__(type(inner))
    memo: dict[int, Any] = {id(inner): twin}
    vars(twin).update(copy.deepcopy(vars(inner), memo))
    return copy.deepcopy(env, memo)


def _opening(env: Env) -> list[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    played = [copy.deepcopy(env.reset(seed=10**9)[0])]
    for _ in range(COMPARED_STEPS):
        played.append(copy.deepcopy(env.step(actions.sample())[:4]))
        if any(played[-1][2:]):
            break
    return played
