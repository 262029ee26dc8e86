"""What an executor is given, and what it gives back."""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from robustbench_rl.building.session import Session
from robustbench_rl.building.standings import Trial
from robustbench_rl.errors import InputError, Unsupported, describe
from robustbench_rl.store.schema import Trace


def status_of(error: BaseException) -> Literal["skipped", "failed"]:
    return "skipped" if isinstance(error, Unsupported) else "failed"


@dataclass(frozen=True, kw_only=True)
class JobResult:
    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str | None = None
    refused: bool = False
    """Whether the cause is bad input, which stops the whole command."""
    returns: list[float] = field(default_factory=list)
    max_used: float | None = None
    used: list[float] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    scale: list[Any] | None = None
    trace: Trace | None = None
    device: str | None = None
    seconds: float = 0.0
    files: dict[str, bytes] = field(default_factory=dict)
    """From a training: the contents of the weights' folder."""
    trial: Trial | None = None
    """From one member of an ensemble."""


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
            result = JobResult(status=status_of(error), reason=describe(error), refused=isinstance(error, InputError))
        return replace(result, seconds=time.monotonic() - start)

    @property
    def supplies(self) -> list[Path]:
        """The files and folders that it reads."""
        raise NotImplementedError

    def _perform(self) -> JobResult:
        raise NotImplementedError


J = TypeVar("J", bound=Job)


class Executor(Protocol):
    def __call__(self, jobs: Iterable[J | None]) -> Generator[tuple[J, JobResult]]:
        """Results as they finish. Jobs are taken only as workers come free, and closing this stops the rest.

        None among the jobs says that the next one depends on a result. If no job is running then, the call ends.
        """


def ready(waiting: Iterator[J | None], most: int | None = None) -> Iterator[J]:
    """The jobs that can start now."""
    return filter(None, takewhile(bool, islice(waiting, most)))


def run_here(jobs: Iterable[J | None]) -> Generator[tuple[J, JobResult]]:
    return ((job, job.run()) for job in ready(iter(jobs)))
