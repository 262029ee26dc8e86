"""Datasets in Minari's own folder and format, so that `minari.load_dataset` opens them."""

import dataclasses
import io
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import NAMESPACE_METADATA_FILENAME, create_namespace, list_local_namespaces
from minari.storage.datasets_root_dir import get_dataset_path

from robustbench_rl.errors import DamagedFileError, InputError, describe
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
    metadata = {
        "dataset_id": dataset.id,
        "minari_version": minari.__version__,
        "algorithm_name": algorithm,
        "description": dataset.description,
        "total_episodes": len(dataset.episodes),
        "total_steps": dataset.steps,
        METADATA_KEY: {"format": 1, "origin": origin, "sha256": dataset.sha256},
    }
    if task.references:
        metadata |= {"ref_min_score": task.references.low, "ref_max_score": task.references.high}
    content = _hdf5(dataset)
    with _draft(folder(dataset.id)) as draft:
        storage = MinariStorage.new(
            draft / "data",
            observation_space=task.observation_space,
            action_space=task.action_space,
            env_spec=_env_spec(task),
            data_format="hdf5",
            jpeg_encoding=False,
        )
        (draft / "data" / "main_data.hdf5").write_bytes(content.getbuffer())
        storage.update_metadata(metadata | {"dataset_size": storage.get_size()})
        _declare(parse_dataset_id(dataset.id)[0])


@contextmanager
def _draft(place: Path) -> Iterator[Path]:
    """A folder to fill, which then moves to `place`. The caller holds the dataset's lock.

    Its name is fixed, so that the next attempt clears what a killed one left.
    """
    draft = place.with_name(f".{place.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    with _termination_interrupts():
        try:
            draft.mkdir(parents=True)
            yield draft
            draft.replace(place)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(place)) from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _termination_interrupts() -> Iterator[None]:
    """Let SIGTERM unwind as Ctrl-C does, where it would otherwise end the process at once."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _declare(namespace: str | None) -> None:
    if namespace and namespace not in list_local_namespaces():
        try:
            create_namespace(namespace)
        except BaseException:
            # Minari would take a half-written file for a namespace, and then fail to read it.
            for name in (Path(namespace), *Path(namespace).parents[:-1]):
                path = get_dataset_path(name.as_posix()) / NAMESPACE_METADATA_FILENAME
                if path.exists() and not path.stat().st_size:
                    path.unlink()
            raise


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
    if (spec := gymnasium.registry.get(task.env_id)) is None or task.env_options is None:
        return None
    entry: Any = spec.entry_point
    if callable(entry):
        entry = f"{entry.__module__}:{getattr(entry, '__qualname__', '')}"
    options = {key: value for key, value in task.env_options.items() if key != "max_episode_steps"}
    return dataclasses.replace(
        spec, entry_point=entry, vector_entry_point=None, max_episode_steps=task.horizon, kwargs=spec.kwargs | options
    )


def _hdf5(dataset: Dataset) -> io.BytesIO:
    """Minari's layout, built in memory: the HDF5 library crashes the process when one of its own writes fails."""
    content = io.BytesIO()
    with h5py.File(content, "w", track_order=True) as file:
        for index, episode in enumerate(dataset.episodes):
            steps, group = len(episode.rewards), file.create_group(f"episode_{index}")
            group.attrs.update(id=index, total_steps=steps, **{} if episode.seed is None else {"seed": episode.seed})
            last = np.arange(steps) == steps - 1
            group.update(observations=episode.observations, actions=episode.actions, rewards=episode.rewards)
            group.update(terminations=last & episode.terminated, truncations=last & (not episode.terminated))
            group.create_group("infos")
    return content
