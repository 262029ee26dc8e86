"""Checking a user's dataset against its task, before anything trains on it."""

from dataclasses import replace

import numpy as np

from robustbench_rl.errors import InputError, describe
from robustbench_rl.kit import Dataset
from robustbench_rl.plugin import Episode, StoredDataset, Task


def load_checked(source: StoredDataset, task: Task) -> Dataset:
    try:
        episodes = [_checked(episode, index, task) for index, episode in enumerate(source.load())]
        if not (episodes := [episode for episode in episodes if len(episode.rewards)]):
            raise InputError("it holds no transitions")
    except Exception as error:
        raise InputError(f"the dataset {source.id} cannot be used: {describe(error)}") from error
    return Dataset(id=source.id, episodes=episodes, description=source.describe() if source.describe else "")


def _checked(episode: Episode, index: int, task: Task) -> Episode:
    steps = len(episode.rewards)
    shapes = {
        "observations": (steps + 1, *task.observation_space.shape),
        "actions": (steps, *(task.action_space.shape or ())),
        "rewards": (steps,),
    }
    arrays = {}
    for name, shape in shapes.items():
        array = np.asarray(getattr(episode, name))
        if array.squeeze().shape != tuple(size for size in shape if size != 1) or array.dtype.kind not in "biuf":
            raise InputError(
                f"the {name} of episode {index} are {array.dtype} of shape {array.shape}, "
                f"and {steps} steps of {task.env_id} need numbers of shape {shape}"
            )
        array = arrays[name] = array.reshape(shape)
        if not (finite := np.isfinite(array)).all():
            raise InputError(f"the {name} of episode {index} hold NaN or infinity at step {np.argwhere(~finite)[0, 0]}")
    for part, options in zip(np.atleast_2d(arrays["actions"].T), task.choices, strict=False):
        if not np.isin(part, range(options)).all():
            raise InputError(f"episode {index} has actions other than the whole numbers 0 to {options - 1}")
    return replace(episode, **arrays)  # type: ignore[arg-type]
