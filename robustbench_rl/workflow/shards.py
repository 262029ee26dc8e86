"""One shard of one cell: the unit that a worker runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from robustbench_rl.errors import Unsupported, describe
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.catalog import Catalog
from robustbench_rl.workflow.cells import Cell, Protocol


def status_of(error: BaseException) -> Literal["skipped", "failed"]:
    return "skipped" if isinstance(error, Unsupported) else "failed"


@dataclass(frozen=True, kw_only=True)
class ShardResult:
    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str | None = None
    returns: list[float] = field(default_factory=list)
    max_used: float | None = None
    flags: set[str] = field(default_factory=set)
    scale: list[Any] | None = None
    device: str | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Shard:
    cell: Cell
    index: int
    weights: Mapping[str, Weights]
    dataset_std: list[Any] | None
    device: str
    agent_files: Mapping[str, str]
    """The hashes under which the result will be stored."""

    def run(self) -> ShardResult:
        """Whatever a component raises becomes the result's status and reason."""
        from robustbench_rl.workflow.build import run_shard

        start = time.monotonic()
        try:
            result = run_shard(self)
        except (Exception, SystemExit) as error:
            result = ShardResult(status=status_of(error), reason=describe(error))
        return replace(result, seconds=time.monotonic() - start)

    def __reduce__(self) -> tuple[Any, ...]:
        """A shard travels as specs, which the worker resolves through its own plugins."""
        cell = self.cell
        rest = (self.index, self.weights, self.dataset_std, self.device, self.agent_files)
        return _rebuild, (cell.specs, (cell.protocol, cell.seed, cell.episodes), rest)


_worker_catalog = cache(Catalog)  # a worker serves one request, and builds each task once


def _rebuild(specs: dict[str, str], settings: tuple[Protocol, int, int], rest: tuple[Any, ...]) -> Shard:
    catalog = _worker_catalog()
    (task,) = catalog.tasks(specs["task"])
    (attack,) = catalog.attacks(specs["attack"], task.built)
    return Shard(Cell(catalog.entry(task, specs["agent"], specs["defense"]), attack, *settings), *rest)
