"""An environment's spaces as a task has them: observations in one array, and actions flat and counted from 0."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, flatten_space

from robustbench_rl.plugin import InputError

WHERE = "in a function, with --task python:factory=FILE:FUNCTION"


def frames(space: Space[Any], env_id: str) -> Box:
    if isinstance(space, Box) and space.shape:
        return space
    if flat := _flattened(space):
        return flat
    keys = space.spaces if isinstance(space, Dict) else {}
    if usable := [key for key, part in keys.items() if _flattened(part)]:
        others = " and ".join(f"'{key}'" for key in keys if key not in usable)
        raise InputError(
            f"the observations of {env_id} hold {others}, which cannot be made into an array. "
            f"Keep the other keys with FilterObservation(env, {usable}), {WHERE}"
        )
    raise InputError(
        f"the observations of {env_id} are a {type(space).__name__}, which cannot be made into an array. "
        f"Turn them into a Box with TransformObservation, {WHERE}"
    )


def _flattened(space: Space[Any]) -> Box | None:
    with suppress(NotImplementedError, ValueError):  # a space of the user's own, or an empty Dict
        if space.is_np_flattenable and isinstance(flat := flatten_space(space), Box):
            return flat
    return None


def actions(space: Space[Any], env_id: str) -> Box | Discrete | MultiDiscrete | MultiBinary:
    if isinstance(space, Discrete):
        return Discrete(space.n)
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel())
    if isinstance(space, MultiBinary):
        return MultiBinary(int(np.prod(space.shape)))
    if isinstance(space, Box):
        return Box(space.low.ravel(), space.high.ravel(), dtype=space.dtype.type)
    raise InputError(
        f"the actions of {env_id} are a {type(space).__name__}. Turn them into a Box, Discrete, MultiDiscrete or "
        f"MultiBinary with TransformAction, {WHERE}"
    )
