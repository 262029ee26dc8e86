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
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path
from minari.storage.remotes import DEFAULT_REMOTE, get_cloud_storage

from robustbench_rl.plugin import Episode, InputError, StoredDataset

REACH_SECONDS = 5


def stored(dataset_id: str, part: str | None = None) -> StoredDataset:
    """Where observations are dicts, `part` is the key that the agent sees."""
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise InputError(f"'{dataset_id}' is not a Minari id, which looks like D4RL/door/human-v2") from None
    return StoredDataset(
        id=dataset_id,
        load=partial(_episodes, dataset_id, part),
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
        with tempfile.TemporaryDirectory(prefix=".", dir=get_dataset_path()) as draft:
            get_cloud_storage().download_dataset(dataset_id, Path(draft))
            if not Path(draft, dataset_id, "data", "metadata.json").exists():
                raise LookupError("there is no such dataset")
            folder.parent.mkdir(parents=True, exist_ok=True)
            Path(draft, dataset_id).replace(folder)
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"the Minari dataset {dataset_id} is not in {get_dataset_path()}, and downloading it from {remote} "
            f"failed: {cause}"
        ) from None


def _episodes(dataset_id: str, part: str | None) -> Iterator[Episode]:
    metadata(dataset_id)
    for episode in minari.load_dataset(dataset_id).iterate_episodes():
        seen = episode.observations
        yield Episode(
            observations=seen[part] if part and isinstance(seen, dict) else seen,
            actions=episode.actions,
            rewards=episode.rewards,
            terminated=bool(episode.terminations[-1:].any()),
        )
