"""A task from a Minari dataset.

A dataset's metadata names code to import, so it is not trusted: only a registered id and plain options are read.
"""

import json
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

from robustbench_rl.plugin import Episode, InputError, References, StoredDataset, Task, file_sha256
from robustbench_rl_plugins.tasks.outside import MinariConfig, gym

REACH_SECONDS = 5


def build(config: MinariConfig) -> Task:
    try:
        parse_dataset_id(config.id)
    except (ValueError, TypeError):
        raise InputError(f"'{config.id}' is not a Minari id, which looks like D4RL/door/human-v2") from None
    folder = Path(get_dataset_path(config.id))
    if not (folder / "data").exists():
        download(config.id, folder)
    metadata = MinariStorage.read_raw_metadata(folder / "data")
    if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would run the named code to find them
        raise InputError(f"the metadata of {config.id} does not give its observation and action spaces")
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    known = low is not None and high is not None and high > low
    env_id, options = (config.env, {}) if config.env else _environment(config.id, metadata)
    return gym.from_id(
        env_id,
        config,
        options,
        dataset=StoredDataset(id=config.id, load=partial(_episodes, config.id)),
        hashes={"metadata": file_sha256(folder / "data/metadata.json")},
        references=References(low=low, high=high, source="the dataset's references") if known else None,
    )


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


def _environment(dataset_id: str, metadata: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    if not spec.get("id") or ":" in spec["id"] or spec.get("additional_wrappers"):
        raise InputError(f"{dataset_id} does not name a plain, registered environment. Name one with env=ID")
    options = {key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"}
    return spec["id"], options | {"max_episode_steps": spec.get("max_episode_steps")}


def _episodes(dataset_id: str) -> Iterator[Episode]:
    for episode in minari.load_dataset(dataset_id).iterate_episodes():
        yield Episode(
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminated=bool(episode.terminations[-1:].any()),
        )
