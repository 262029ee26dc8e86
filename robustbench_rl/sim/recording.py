"""From the steps that an observer of a rollout gets to whole episodes, by way of columns that can be stored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import Episode
from robustbench_rl.sim.rollout import Step


def as_columns(steps: Sequence[Step], first_seed: int) -> dict[str, NDArray[Any]]:
    """Each field of the steps, one episode after another. `rows` becomes each episode's seed."""
    order = np.argsort(np.concatenate([step.rows for step in steps]), kind="stable")
    names = [name for name, value in vars(steps[0]).items() if value is not None]
    columns = {name: np.concatenate([vars(step)[name] for step in steps])[order] for name in names}
    return columns | {"rows": first_seed + columns["rows"]}


def as_episodes(columns: Mapping[str, NDArray[Any]]) -> Iterator[Episode]:
    starts, first = np.unique(columns["rows"], return_index=True)
    for seed, part in zip(starts.tolist(), map(slice, first, [*first[1:], None]), strict=True):
        yield Episode(
            observations=np.concatenate([columns["observation"][part], columns["next_observation"][part][-1:]]),
            actions=columns["action"][part],
            rewards=columns["reward"][part],
            terminated=bool(columns["terminated"][part][-1]),
            seed=seed,
        )
