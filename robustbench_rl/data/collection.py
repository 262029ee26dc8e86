"""Rolling out policies into episodes, one saved shard at a time, so that an interruption loses little."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from robustbench_rl import seeds
from robustbench_rl.errors import DamagedFileError
from robustbench_rl.files import atomic
from robustbench_rl.plugin import Episode
from robustbench_rl.sim.recording import as_columns, as_episodes
from robustbench_rl.sim.rollout import Step, rollout
from robustbench_rl.sim.victim import Victim


def collect(
    shares: Iterable[tuple[Victim, int]],
    *,
    seed: int,
    folder: Path,
    device: torch.device,
    advance: Callable[[int], None],
) -> Iterator[Episode]:
    """Whole episodes from each victim in turn, until it has taken at least its share of steps."""
    shards = count()
    for victim, left in shares:
        while left > 0:
            shard = next(shards)
            path = folder / f"{shard}.safetensors"
            if not path.exists():
                _record(victim, seeds.COLLECTION + seed, shard, device, path)
            for episode in _read(path):
                if left > 0:
                    advance(min(left, len(episode.rewards)))
                    left -= len(episode.rewards)
                    yield episode


def _record(victim: Victim, seed: int, shard: int, device: torch.device, path: Path) -> None:
    size = victim.task.shard_size
    steps: list[Step] = []
    rollout(victim, seed=seed, shard=shard, episodes=size, device=device, explore=True, observer=steps.append)
    columns = as_columns(steps, seeds.reset_seed(seed, shard * size))
    try:
        with atomic(path) as draft:
            draft.write_bytes(save(columns))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _read(path: Path) -> Iterator[Episode]:
    try:
        columns = load_file(path)
    except SafetensorError:
        raise DamagedFileError(f"{path} is damaged. Delete it to collect those episodes again") from None
    return as_episodes(columns)
