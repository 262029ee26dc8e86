"""A task from an HDF5 file of flat columns, as D4RL and d3rlpy write them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
from gymnasium.spaces import Discrete

from robustbench_rl.plugin import Episode, InputError, StoredDataset, Task
from robustbench_rl_plugins.tasks.outside import D4rlConfig, gym

REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("timeouts", "episode_terminals", "next_observations")


def build(config: D4rlConfig) -> Task:
    if not config.path.is_file() or not h5py.is_hdf5(config.path):
        raise InputError(f"{config.path} is not an HDF5 file" if config.path.exists() else f"there is no {config.path}")
    old_walker = re.search(r"walker2d.*v[0-4]", config.path.name, re.IGNORECASE)
    warnings = gym.walker_warnings(str(config.path), config.env) if old_walker else ()
    task, actions = gym.from_id(config.env, config, warnings=warnings)
    load = partial(read, config.path, task.horizon, actions if isinstance(actions, Discrete) else None)
    # The file's hash is in the key of whatever is trained on it, so the id need not tell files apart.
    return replace(task, dataset=StoredDataset(id="hdf5", load=load))


def read(path: Path, horizon: int, choices: Discrete | None = None) -> Iterator[Episode]:
    """Episodes end where `episode_terminals` says; or else at terminals, timeouts and jumps in `next_observations`.

    A file with none of these but terminals is also cut at the horizon, as D4RL's own loader does.
    Without `next_observations`, an episode's last frame is unknown. After a termination no learner bootstraps
    from it, so the frame before stands in. After a timeout, the last transition is dropped.
    Discrete actions are the environment's own `choices`, unless they all could be counted from 0.
    """
    with h5py.File(path) as file:
        names = {name.lower(): name for name in file}
        if missing := [name for name in REQUIRED if name not in names]:
            raise InputError(f"it has no {', '.join(missing)}, only {', '.join(file)}")
        columns = {name: np.atleast_1d(file[names[name]][()]) for name in (*REQUIRED, *OPTIONAL) if name in names}
    rows = len(columns["observations"])
    for name, column in columns.items():
        if len(column) != rows:
            raise InputError(f"it has {rows:,} rows of observations, but {len(column):,} of {name}")
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise InputError(f"its {name} hold NaN or infinity in row {np.argwhere(~np.isfinite(column))[0, 0]:,}")
        if name in ("rewards", "terminals", "timeouts", "episode_terminals"):
            if column.size != rows:
                raise InputError(f"its {name} must have one value a row, not shape {column.shape}")
            columns[name] = column.ravel()
    if choices is not None and not np.isin(columns["actions"], range(choices.n)).all():
        columns["actions"] = columns["actions"] - choices.start

    observations, following = columns["observations"], columns.get("next_observations")
    terminals = columns["terminals"] != 0
    if "episode_terminals" in columns:
        ends = columns["episode_terminals"] != 0
    else:
        ends = terminals | (columns.get("timeouts", 0) != 0)
    if following is not None:
        if following.shape != observations.shape:
            raise InputError(f"its observations have shape {observations.shape}, but the next {following.shape}")
        ends[:-1] |= ~np.isclose(following[:-1], observations[1:], atol=1e-6).all(tuple(range(1, following.ndim)))
    cuts = sorted({0, *(np.flatnonzero(ends) + 1), rows})
    if not columns.keys() & set(OPTIONAL):
        cuts = [*(cut for start, stop in pairwise(cuts) for cut in range(start, stop, horizon)), rows]
    for start, stop in pairwise(cuts):
        frames, terminated = observations[start:stop], bool(terminals[stop - 1])
        if following is not None or terminated:
            frames = np.concatenate([frames, (observations if following is None else following)[stop - 1 : stop]])
        if steps := len(frames) - 1:
            actions, rewards = (columns[name][start : start + steps] for name in ("actions", "rewards"))
            yield Episode(observations=frames, actions=actions, rewards=rewards, terminated=terminated)
