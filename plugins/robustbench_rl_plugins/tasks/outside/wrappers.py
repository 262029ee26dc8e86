"""Seeing through the wrappers that serve training: to the environment's own reward, its bounds and fixed statistics."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import ClipAction, OrderEnforcing, PassiveEnvChecker, TimeLimit

from robustbench_rl.plugin import InputError

Env = gymnasium.Env[Any, Any]

OF_REWARDS = ("ret", "rew")  # how the names of statistics of rewards begin, as `return_rms` does
TRAINED = 100  # statistics of fewer observations come from a reset or a check, and not from training


def layers(env: Env) -> Iterator[Env]:
    """Its wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def is_wrapped(env: Env) -> bool:
    """Whether it has wrappers besides those that `gymnasium.make` always adds."""
    return any(type(each) not in (OrderEnforcing, PassiveEnvChecker, TimeLimit) for each in [*layers(env)][:-1])


def bounded_actions(env: Env) -> gymnasium.Space[Any]:
    """Its action space. `ClipAction` declares one with no bounds, so then it is the one that it clips to."""
    space = env.action_space
    for layer in layers(env):
        if isinstance(layer, ClipAction) and layer.action_space == space:
            space = layer.env.action_space
    return space


class Earnings:
    """Adds up what the innermost environment pays, however many times its wrappers step it."""

    def __init__(self, env: Env) -> None:
        *_, inner = layers(env)
        self.total, self._step = 0.0, inner.step
        inner.step = self.step  # type: ignore[method-assign]

    def step(self, *args: Any, **kwargs: Any) -> Any:
        before, outcome = self.total, self._step(*args, **kwargs)  # a step that calls itself counts once
        if (reward := np.asarray(outcome[1], float)).size != 1:
            raise InputError("inside its wrappers, the environment's reward is a vector. Give the task reward=wrapped")
        self.total = before + reward.item()
        return outcome


def _statistics(env: Env) -> Iterator[tuple[Env, str, Any]]:
    """The attributes of its wrappers that are like Gymnasium's and SB3's `RunningMeanStd`."""
    for layer in [*layers(env)][:-1]:
        for name, value in [*vars(layer).items()]:
            if all(hasattr(type(value), "update") and hasattr(value, each) for each in ("mean", "var", "count")):
                yield layer, name, value


def freeze(env: Env) -> None:
    """Each wrapper gets its own copy of its statistics, which ignores updates."""
    for layer, name, value in _statistics(env):
        setattr(layer, name, fixed := copy.copy(value))
        fixed.update = _ignore


@contextmanager
def frozen(env: Env) -> Iterator[None]:
    """For a while, after which the environment is as it was."""
    before = [*_statistics(env)]
    freeze(env)
    try:
        yield
    finally:
        for each in before:
            setattr(*each)


def normalizes(env: Env) -> bool:
    """Whether a wrapper keeps statistics of the observations."""
    return any(not name.startswith(OF_REWARDS) for _, name, _ in _statistics(env))


def require_trained(env: Env, *, rewards: bool) -> None:
    """Refuse statistics that training has not set. Those of rewards matter only if the wrapped `rewards` count."""
    for layer, name, value in _statistics(env):
        of_rewards, wrapper = name.startswith(OF_REWARDS), type(layer).__name__
        untouched = not np.any(value.mean) and np.all(value.var == 1)
        fresh = untouched or (1 <= np.max(value.count) < TRAINED and getattr(layer, "update_running_mean", True))
        if fresh and (rewards or not of_rewards):
            other = "leave out reward=wrapped" if of_rewards else "remove it, and give the agent normalize=FILE.npz"
            raise InputError(
                f"{wrapper} has no trained statistics, and none are gathered during scoring. Set its {name}.mean and "
                f"{name}.var to those from training, or {other}. An agent that is trained here needs no such wrapper"
            )


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass
