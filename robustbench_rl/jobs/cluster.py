"""Running jobs on Dask distributed. Weights and the user's files are sent to the workers, so no disk is shared."""

import queue
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from robustbench_rl.errors import InputError, RobustBenchError, describe
from robustbench_rl.files import digest
from robustbench_rl.jobs import travel
from robustbench_rl.jobs.job import Done, Job
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.discovery import KINDS, installed
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.version import __version__, versions

CONNECT_SECONDS = 10
LOOK_SECONDS = 5  # between looks for workers that have joined
MAX_SUPPLY_BYTES = 1_000_000_000
_ALONE = threading.Lock()  # torch's global generator belongs to the process, so its jobs take turns


class Cluster:
    """Dask runs a job again when its worker is lost, and a job's result does not depend on the worker."""

    def __init__(self, address: str, plugins: Iterable[Plugin], reporter: Reporter) -> None:
        """It connects only once there is work to do."""
        self._address, self._plugins, self._reporter = address, plugins, reporter
        self._cleanup, self._sent, self._running = ExitStack(), dict[Path, str](), dict[Any, Job[Any]]()
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._cuda = False

    @cached_property
    def _client(self) -> Any:
        try:
            client = Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=False)
        except Exception as error:
            cause = describe(error)[:200]
            raise InputError(
                f"no Dask scheduler answers at {self._address} ({cause}). Start one with: dask scheduler"
            ) from None
        self._cleanup.enter_context(client)
        if not client.nthreads():
            self._reporter.note(f"Waiting for a worker to join {self._address}.")
        while not client.nthreads():
            time.sleep(0.5)
        self._cuda = self._inspect(client, {(plugin.kind, plugin.name, plugin.revision) for plugin in self._plugins})
        return client

    def has_cuda(self) -> bool:
        """Whether every worker has a GPU."""
        return bool(self._client) and self._cuda

    @property
    def free(self) -> int:
        with self._connected():
            return max(0, 2 * max(1, len(self._client.nthreads())) - len(self._running))

    def start(self, job: Job[Any]) -> None:
        packed, paths = travel.pack(job)
        with self._connected():
            places = {str(path): self._send(path) for path in paths}
            future = self._client.submit(_perform, packed, places, _deciding(job), pure=False)
        self._running[future] = job
        future.add_done_callback(self._finished.put)

    def finished(self) -> list[tuple[Job[Any], Done[Any]]]:
        with self._connected(), suppress(queue.Empty):
            if (future := self._finished.get(timeout=LOOK_SECONDS)) in self._running:
                return [(self._running.pop(future), _result(future))]
        return []

    def cancel(self, job: Job[Any]) -> None:
        for future in [future for future, each in self._running.items() if each is job]:
            del self._running[future]
            future.release()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise OSError("its connection closed")
            yield
        except (OSError, CancelledError) as error:
            raise RobustBenchError(
                f"the scheduler at {self._address} was lost ({describe(error)[:200]}). Finished cells are stored"
            ) from None

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # the scheduler has gone
            self._cleanup.close()

    def _inspect(self, client: Any, needed: set[tuple[str, str, int]]) -> bool:
        """Refuse workers that could not do the work. Return whether every one has a GPU."""
        try:
            answers = client.run(_inventory)
        except Exception as error:
            raise InputError(
                f"a worker at {self._address} cannot run robustbench-rl ({describe(error)[:200]}). Install it on each"
            ) from None
        for worker, (version, plugins, _) in answers.items():
            if version != __version__:
                raise InputError(f"the worker {worker} has robustbench-rl {version}, and this is {__version__}")
            for kind, name, revision in sorted(needed - plugins):
                raise InputError(
                    f"the worker {worker} lacks the {kind} '{name}', at revision {revision}. "
                    "Install its plugin there, and start the worker again"
                )
        return all(cuda for *_, cuda in answers.values())

    def _send(self, path: Path) -> str:
        """Give a file or folder to every worker, present or future, once. Return the name under which they keep it."""
        if path not in self._sent:
            files = sorted(path.iterdir()) if path.is_dir() else [path]
            if sum(file.stat().st_size for file in files) > MAX_SUPPLY_BYTES:
                raise InputError(f"{path} is too large to send to workers: the limit is {MAX_SUPPLY_BYTES:,} bytes")
            name = self._sent[path] = f"robustbench-rl-{digest(str(path))}-{uuid.uuid4().hex}"
            contents = {str(file.relative_to(path.parent)): file.read_bytes() for file in files}
            self._client.register_plugin(_Supply(contents), name=name)
            self._cleanup.callback(self._client.unregister_worker_plugin, name)
        return self._sent[path]


class _Supply(WorkerPlugin):
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents

    def setup(self, worker: Any) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=worker.local_directory))
        for name, content in self._contents.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(content)
        self._contents = {}

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _result(future: Any) -> Done[Any]:
    try:
        return future.result()
    except KilledWorker as error:
        return Done(reason=f"it was running on {error.allowed_failures + 1} workers as they died")


def _inventory() -> tuple[str, set[tuple[str, str, int]], bool]:
    import torch

    plugins = {(p.kind, p.name, p.revision) for kind in KINDS.values() for p in installed().all(kind).values()}
    return __version__, plugins, torch.cuda.is_available()


def _deciding(job: Job[Any]) -> dict[str, str]:
    """The versions that a result will record, and by which it will be reused."""
    found = versions(name for part in job.parts if isinstance(part, TaskChoice) for name in part.built.libraries)
    return {name: version for name, version in found.items() if name not in ("python", "torch", "numpy")}


def _perform(job: bytes, places: Mapping[str, str], wanted: Mapping[str, str]) -> Done[Any]:
    """A worker may have joined since the others were inspected, so each job checks its own."""
    worker: Any = get_worker()
    for name, version in versions(wanted.keys() - {"robustbench-rl"}).items():
        if wanted.get(name, version) != version:
            return Done(reason=f"the worker {worker.address} has {name} {version}, and this machine has {wanted[name]}")
    with _ALONE:
        return travel.perform(job, lambda path: worker.plugins[places[path]].folder / Path(path).name)
