"""One piece of work for one process, and what comes of it."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from robustbench_rl.errors import InputError, Unsupported, describe
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.user_code.opened import recording
from robustbench_rl.spec.live import is_local

T = TypeVar("T")


def status_of(error: BaseException) -> Literal["skipped", "failed"]:
    return "skipped" if isinstance(error, Unsupported) else "failed"


@dataclass(frozen=True, kw_only=True)
class Done(Generic[T]):
    value: T | None = None
    """None if the job was skipped or failed."""
    status: Literal["skipped", "failed"] = "failed"
    reason: str = ""
    refused: bool = False
    """Whether the cause is bad input, which stops the whole command."""
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Job(Generic[T]):
    """A node of the graph awaits it, and gets its `Done`."""

    device: str = "cpu"
    cores: int = 1
    """For stepping simulators. The graph shares out those that no other job takes."""

    @property
    def parts(self) -> list[Component[Any]]:
        """The components of its cell, victim or training."""
        return [
            part for value in vars(self).values() for part in getattr(value, "parts", ()) if isinstance(part, Component)
        ]

    @property
    def local(self) -> bool:
        """Whether it needs something that exists in this process alone."""
        return any(map(is_local, self.parts))

    def run(self) -> Done[T]:
        """Whatever a component raises becomes a status and a reason."""
        start = time.monotonic()
        try:
            with recording(*(part.reads for part in self.parts)):
                return Done(value=self._perform(), seconds=time.monotonic() - start)
        except (Exception, SystemExit) as error:
            seconds, refused = time.monotonic() - start, isinstance(error, InputError)
            return Done(status=status_of(error), reason=describe(error), refused=refused, seconds=seconds)

    def _perform(self) -> T:
        raise NotImplementedError

    def __await__(self) -> Generator[Any, Done[T], Done[T]]:
        return (yield self)
