"""Datasets in Minari's own folder and format, so that `minari.load_dataset` opens them."""

import dataclasses
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces
from minari.storage.datasets_root_dir import get_dataset_path

from robustbench_rl.errors import DamagedFileError, InputError, describe
from robustbench_rl.files import atomic
from robustbench_rl.kit import Dataset
from robustbench_rl.plugin import Episode, Task

METADATA_KEY = "robustbench_rl"


def folder(dataset_id: str) -> Path:
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise InputError(f"'{dataset_id}' is not a Minari id, which looks like mine/hopper/noisy-v0") from None
    return Path(get_dataset_path(dataset_id))


def write(dataset: Dataset, task: Task, *, algorithm: str, origin: dict[str, Any]) -> None:
    """Write the dataset beside its place and move it in whole. `origin` says what it was collected from."""
    namespace = parse_dataset_id(dataset.id)[0]
    if namespace and namespace not in list_local_namespaces():
        create_namespace(namespace)
    metadata = {
        "dataset_id": dataset.id,
        "minari_version": minari.__version__,
        "algorithm_name": algorithm,
        "description": dataset.description,
        METADATA_KEY: {"format": 1, "origin": origin, "sha256": dataset.sha256},
    }
    if task.references:
        metadata |= {"ref_min_score": task.references.low, "ref_max_score": task.references.high}
    with atomic(folder(dataset.id)) as draft:
        draft.mkdir()
        storage = MinariStorage.new(
            draft / "data",
            observation_space=task.observation_space,
            action_space=task.action_space,
            env_spec=_env_spec(task),
            jpeg_encoding=False,
        )
        storage.update_metadata(metadata)
        storage.update_episodes(map(_buffer, dataset.episodes))


def read(dataset_id: str, origin: dict[str, Any]) -> Dataset:
    """A dataset that `write` stored from this origin, checked against its hash."""
    place = folder(dataset_id)
    try:
        stored = minari.load_dataset(dataset_id)
        ours = stored.storage.metadata.get(METADATA_KEY, {})
        if ours.get("origin") != origin:
            raise InputError(f"{place} holds another dataset with the id {dataset_id}. Move it, or use another id")
        episodes = [
            Episode(
                observations=episode.observations,
                actions=episode.actions,
                rewards=episode.rewards,
                terminated=bool(episode.terminations[-1]),
            )
            for episode in stored.iterate_episodes()
        ]
        dataset = Dataset(id=dataset_id, episodes=episodes, description=stored.storage.metadata.get("description", ""))
        if dataset.sha256 != ours["sha256"]:
            raise DamagedFileError("it does not match its hash")
    except InputError:
        raise
    except Exception as error:
        raise DamagedFileError(
            f"the dataset {place} is damaged ({describe(error)}). Delete it to collect it again"
        ) from None
    return dataset


def _env_spec(task: Task) -> EnvSpec | None:
    """The task's registered environment, if it has one, in a form that JSON can hold."""
    if (spec := gymnasium.registry.get(task.env_id)) is None:
        return None
    entry: Any = spec.entry_point
    if callable(entry):
        entry = f"{entry.__module__}:{getattr(entry, '__qualname__', '')}"
    return dataclasses.replace(spec, entry_point=entry, vector_entry_point=None, max_episode_steps=task.horizon)


def _buffer(episode: Episode) -> EpisodeBuffer:
    last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    arrays: dict[str, Any] = {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": last & episode.terminated,
        "truncations": last & (not episode.terminated),
    }
    return EpisodeBuffer(seed=episode.seed, infos={}, **arrays)
