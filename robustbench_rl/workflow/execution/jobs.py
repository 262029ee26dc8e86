"""The work that an executor is given: a shard to score, or a set of weights to train.

A job travels as specs, which its worker resolves through its own plugins.
"""

import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from robustbench_rl.errors import ComponentError, Unsupported, describe
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import spell
from robustbench_rl.results.schema import Trace
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.planning.catalog import NOTHING, Catalog, only
from robustbench_rl.workflow.planning.cells import Cell, Training

T = TypeVar("T")

KEPT_MODELS = 8

locate: ContextVar[Callable[[Path], Path]] = ContextVar("locate", default=Path)
"""From the path of a file where a job was made to its path where the job runs."""


def status_of(error: BaseException) -> Literal["skipped", "failed"]:
    return "skipped" if isinstance(error, Unsupported) else "failed"


@dataclass(frozen=True, kw_only=True)
class JobResult:
    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str | None = None
    returns: list[float] = field(default_factory=list)
    max_used: float | None = None
    flags: set[str] = field(default_factory=set)
    scale: list[Any] | None = None
    trace: Trace | None = None
    device: str | None = None
    seconds: float = 0.0
    files: dict[str, bytes] = field(default_factory=dict)
    """From a training: the contents of the weights' folder."""


class Session:
    """What one process remembers for one request, so that it builds each task and loads each model once."""

    def __init__(self, name: str | None = None) -> None:
        self.name, self.catalog = name or uuid.uuid4().hex, Catalog()
        self._models: dict[object, Any] = {}

    def model(self, key: object, load: Callable[[], T]) -> T:
        model = self._models[key] = self._models.pop(key) if key in self._models else load()
        if len(self._models) > KEPT_MODELS:
            del self._models[next(iter(self._models))]
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return _session, (self.name,)


@lru_cache(maxsize=2)
def _session(name: str) -> Session:
    return Session(name)


@dataclass(frozen=True, kw_only=True)
class Job:
    session: Session
    device: str
    threads: int = 1
    """Cores that this job may use besides other jobs."""

    def run(self) -> JobResult:
        """Whatever a component raises becomes the result's status and reason."""
        start = time.monotonic()
        try:
            result = self._perform()
        except (Exception, SystemExit) as error:
            result = JobResult(status=status_of(error), reason=describe(error))
        return replace(result, seconds=time.monotonic() - start)

    @property
    def supplies(self) -> list[Path]:
        """The files and folders that it reads."""
        raise NotImplementedError

    def _perform(self) -> JobResult:
        raise NotImplementedError


J = TypeVar("J", bound=Job)


class Executor(Protocol):
    def __call__(self, jobs: Iterable[J]) -> Generator[tuple[J, JobResult]]:
        """Results as they finish. Jobs are taken only as workers come free, and closing this stops the rest."""


def run_here(jobs: Iterable[J]) -> Generator[tuple[J, JobResult]]:
    return ((job, job.run()) for job in jobs)


@dataclass(frozen=True, kw_only=True)
class Shard(Job):
    cell: Cell
    index: int
    weights: Mapping[str, Weights]
    dataset_std: list[Any] | None
    files: Mapping[str, str]
    """The hashes of the user's files, under which the result will be stored."""
    trace: bool = False

    @property
    def supplies(self) -> list[Path]:
        return [*(each.folder for each in self.weights.values()), *_paths(self.cell.components)]

    def _perform(self) -> JobResult:
        from robustbench_rl.workflow.execution.scoring import run_shard

        return run_shard(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shard, (vars(self) | {"cell": _Asked.of(self.cell.components)}, self.cell.settings)


@dataclass(frozen=True, kw_only=True)
class TrainingJob(Job):
    training: Training

    @property
    def supplies(self) -> list[Path]:
        return _paths(self.training.parts)

    def _perform(self) -> JobResult:
        from robustbench_rl.workflow.building.assets import Assets
        from robustbench_rl.workflow.building.build import find_device

        assets = Assets(reporter=Reporter(), device=find_device(self.device), threads=self.threads)
        return JobResult(
            files={path.name: path.read_bytes() for path in assets.weights(self.training).folder.iterdir()}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _training, (vars(self) | {"training": _Asked.of(self.training.parts)},)


def _paths(parts: Iterable[Component[Any]]) -> list[Path]:
    return [value for part in parts for _, value in part.config if isinstance(value, Path)]


@dataclass(frozen=True)
class _Asked:
    """Components as plain data: for each, its kind, name, revision, chosen keys, and those keys that are files."""

    parts: list[tuple[str, str, int, dict[str, Any], dict[str, Path]]]

    @classmethod
    def of(cls, parts: Iterable[Component[Any]]) -> "_Asked":
        return cls(
            [
                (
                    p.plugin.kind,
                    p.plugin.name,
                    p.plugin.revision,
                    p.chosen,
                    {k: v for k, v in p.config if isinstance(v, Path)},
                )
                for p in parts
            ]
        )

    def spec(self, wanted: str) -> str:
        return "+".join(
            spell(name, chosen | {key: str(locate.get()(path)) for key, path in paths.items()})
            for kind, name, _, chosen, paths in self.parts
            if kind == wanted
        )

    def require_same(self, parts: Iterable[Component[Any]]) -> None:
        for (kind, name, revision, *_), part in zip(self.parts, parts, strict=True):
            if part.plugin.revision != revision:
                raise ComponentError(f"a worker has revision {part.plugin.revision} of {kind} '{name}', not {revision}")


def _shard(fields: dict[str, Any], settings: dict[str, Any]) -> Shard:
    asked, catalog = fields["cell"], fields["session"].catalog
    task = only(catalog.tasks(asked.spec("task")), "task")
    entry = catalog.entry(task, asked.spec("agent"), asked.spec("defense"))
    cell = Cell(entry, only(catalog.attacks(asked.spec("attack"), task.built), "attack"), **settings)
    asked.require_same(cell.components)
    weights = {key: replace(each, folder=locate.get()(each.folder)) for key, each in fields["weights"].items()}
    fields.update(cell=cell, weights=weights)
    return Shard(**fields)


def _training(fields: dict[str, Any]) -> TrainingJob:
    asked, catalog = fields["training"], fields["session"].catalog
    task = only(catalog.tasks(asked.spec("task")), "task")
    agent = only(catalog.agents(asked.spec("agent"), task.built), "agent") if asked.spec("agent") else None
    (defense,) = only(catalog.defenses(asked.spec("defense") or NOTHING, task.built), "defense")
    training = Training(task, agent, defense if asked.spec("defense") else None)
    asked.require_same(training.parts)
    fields.update(training=training)
    return TrainingJob(**fields)
