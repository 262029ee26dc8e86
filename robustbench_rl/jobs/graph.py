"""A graph of work that grows as it is done. A node is a coroutine, which awaits other nodes and jobs.

Nodes take turns in this process, and jobs run on workers, most urgent first. No asyncio is involved.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.jobs.job import Done, Job

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


class Workers(Protocol):
    """Local processes, or a cluster."""

    @property
    def free(self) -> int:
        """How many more jobs can start now."""

    def start(self, job: Job[Any]) -> None: ...

    def finished(self) -> list[tuple[Job[Any], Done[Any]]]:
        """This waits a little, and may find none."""

    def cancel(self, job: Job[Any]) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Node(Generic[T]):
    work: Callable[[], Work[T]]
    priority: tuple[int, ...]
    """Of the jobs that it awaits itself. The lowest goes first."""
    outcome: list[T] = field(default_factory=list)
    cancelled: bool = False
    waiting: list["Node[Any]"] = field(default_factory=list)

    @cached_property
    def coroutine(self) -> Work[T]:
        return self.work()

    def __await__(self) -> Generator[Any, None, T]:
        if not self.outcome:
            yield self
        return self.outcome[0]


class Graph:
    def __init__(self, workers: Workers, cores: int, cluster_has_cuda: Callable[[], bool] | None = None) -> None:
        """The last is given where the workers are a cluster's."""
        self._workers, self._cores, self.cluster_has_cuda = workers, cores, cluster_has_cuda
        self.remote = cluster_has_cuda is not None
        self._shared: dict[Hashable, Node[Any]] = {}
        self._ready: deque[tuple[Node[Any], Any]] = deque()
        self._queue: list[tuple[tuple[int, ...], int, Node[Any], Job[Any]]] = []
        self._running: dict[Job[Any], Node[Any]] = {}
        self._count = itertools.count()

    def start(self, work: Callable[[], Work[T]], priority: tuple[int, ...] = (), key: Hashable = None) -> Node[T]:
        """Work that has a key is done once, whoever asks for it."""
        if key in self._shared:
            return self._shared[key]
        node = Node(work, priority)
        self._ready.append((node, None))
        return node if key is None else self._shared.setdefault(key, node)

    def job(self, job: Job[T], priority: tuple[int, ...] = (), key: Hashable = None) -> Node[Done[T]]:
        """A node that only does this job."""

        async def work() -> Done[T]:
            return await job

        return self.start(work, priority, key)

    def cancel(self, node: Node[Any]) -> None:
        """Nothing may await it afterwards."""
        node.cancelled = True
        for job in [job for job, owner in self._running.items() if owner is node]:
            self._workers.cancel(job)
            del self._running[job]

    def run(self, goal: Node[T]) -> T:
        """Whatever a node raises ends the whole graph."""
        while True:
            while self._ready:
                self._resume(*self._ready.popleft())
            if goal.outcome:
                return goal.outcome[0]
            self._dispatch()
            if not self._ready:
                assert self._running, "the graph waits for nothing"
                self._ready += ((self._running.pop(job), done) for job, done in self._workers.finished())

    def _resume(self, node: Node[Any], value: Any) -> None:
        if node.cancelled:
            return
        try:
            wanted = node.coroutine.send(value)
        except StopIteration as end:
            node.outcome.append(end.value)
            self._ready += ((each, None) for each in node.waiting)
        else:
            if isinstance(wanted, Node):
                wanted.waiting.append(node)
            else:
                heapq.heappush(self._queue, (node.priority, next(self._count), node, wanted))

    def _dispatch(self) -> None:
        while self._queue and not self._ready:
            *_, node, job = self._queue[0]
            busy = 1 if self.remote else min(self._cores, len(self._queue) + len(self._running))
            here = job.local or (busy == 1 and not self.remote and not always_in_workers.get())
            if not (node.cancelled or here or self._workers.free):
                return
            heapq.heappop(self._queue)
            job = job if self.remote else replace(job, cores=max(job.cores, self._cores // busy))
            if node.cancelled:
                continue
            if here:
                self._ready.append((node, job.run()))
            else:
                self._running[job] = node
                self._workers.start(job)
