"""Minari datasets, downloaded when they are first needed.

A dataset's metadata names code to import, so it is not trusted.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path
from minari.storage.remotes import DEFAULT_REMOTE, get_cloud_storage

from robustbench_rl.plugin import Episode, InputError, StoredDataset

REACH_SECONDS = 5


def stored(dataset_id: str, part: str | None = None, layout: spaces.Dict | None = None) -> StoredDataset:
    """Where observations are dicts, the agent sees the key `part`, or else all the keys of `layout`, flattened."""
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise InputError(f"'{dataset_id}' is not a Minari id, which looks like D4RL/door/human-v2") from None
    return StoredDataset(
        id=dataset_id,
        load=partial(_episodes, dataset_id, part, layout),
        describe=lambda: str(metadata(dataset_id).get("description") or ""),
    )


def folder(dataset_id: str) -> Path:
    return Path(get_dataset_path(dataset_id))


def metadata(dataset_id: str) -> dict[str, Any]:
    if not (folder(dataset_id) / "data").exists():
        download(dataset_id, folder(dataset_id))
    found = MinariStorage.read_raw_metadata(folder(dataset_id) / "data")
    if not {"observation_space", "action_space"} <= found.keys():  # Minari would run the named code to find them
        raise InputError(f"the metadata of {dataset_id} does not give its observation and action spaces")
    return found


def download(dataset_id: str, folder: Path) -> None:
    """With Minari's own client, into a hidden folder, so that a failure leaves nothing behind."""
    remote = os.environ.get("MINARI_REMOTE", DEFAULT_REMOTE)
    try:
        if remote.startswith("hf://"):  # with no network, the client would retry for half a minute
            from huggingface_hub import constants, get_session

            get_session().head(constants.ENDPOINT, timeout=REACH_SECONDS)
        made_by = get_cloud_storage().get_dataset_metadata(dataset_id).get("minari_version")
        if made_by not in minari.supported_dataset_versions:
            raise LookupError(f"Minari {minari.__version__} cannot read a dataset that Minari {made_by} made")
        with tempfile.TemporaryDirectory(prefix=".", dir=get_dataset_path()) as draft:
            get_cloud_storage().download_dataset(dataset_id, Path(draft))
            folder.parent.mkdir(parents=True, exist_ok=True)
            Path(draft, dataset_id).replace(folder)
    except Exception as error:
        missing = getattr(getattr(error, "response", None), "status_code", None) in (401, 404)
        cause = "there is no such dataset" if missing else (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"the Minari dataset {dataset_id} is not in {get_dataset_path()}, and downloading it from {remote} "
            f"failed: {cause}"
        ) from None


def _episodes(dataset_id: str, part: str | None, layout: spaces.Dict | None) -> Iterator[Episode]:
    arrow = metadata(dataset_id).get("data_format") in ("arrow", "parquet")
    dataset = minari.load_dataset(dataset_id)
    for episode in _arrow_episodes(dataset.storage) if arrow else map(vars, dataset.iterate_episodes()):
        seen, actions = episode["observations"], episode["actions"]
        if isinstance(seen, dict):
            seen = seen[part] if part else _flattened(layout, seen) if layout else seen
        elif layout is not None and not isinstance(dataset.observation_space, spaces.Box):
            seen = _flattened(layout, seen)
        if isinstance(dataset.action_space, spaces.Discrete | spaces.MultiDiscrete):
            actions = actions - dataset.action_space.start
        yield Episode(
            observations=seen,
            actions=actions,
            rewards=episode["rewards"],
            terminated=bool(episode["terminations"][-1:].any()),
        )


def _arrow_episodes(storage: Any) -> Iterator[dict[str, Any]]:
    """Without their infos, which Minari fails to read where they hold one number a step."""
    from minari.dataset._storages.arrow_storage import _decode_space, ds

    shaped = {"observations": storage.observation_space, "actions": storage.action_space}
    for index in range(storage.total_episodes):
        files = ds.dataset(
            storage.data_path / str(index), format=storage.FORMAT, ignore_prefixes=["_", ".", "metadata"]
        )
        table = files.to_table(columns=[*shaped, "rewards", "terminations"])
        episode = {}
        for name in table.column_names:
            column = table[name].combine_chunks()[: None if name == "observations" else -1]  # the rest are padded
            decoded = _decode_space(shaped[name], column, storage.jpeg_encoding) if name in shaped else None
            episode[name] = np.asarray(column) if decoded is None else decoded
        yield episode


def _flattened(space: spaces.Space[Any], steps: Any) -> Any:
    """`gymnasium.spaces.flatten` for all of an episode's steps at once."""
    if isinstance(space, spaces.Dict):
        if missing := [key for key in space if key not in steps]:
            raise InputError(f"its observations lack the environment's key '{missing[0]}'. Name the right environment")
        return np.hstack([_flattened(part, steps[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flattened(*pair) for pair in zip(space, steps, strict=True)])
    if isinstance(space, spaces.Box):
        return np.reshape(steps, (len(steps), -1))
    return np.array([spaces.flatten(space, step) for step in steps])
