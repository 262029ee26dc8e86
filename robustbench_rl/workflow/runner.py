"""Carrying out a plan: train what is missing, reuse what is stored, and run the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.errors import InputError, NewerFormatError, describe
from robustbench_rl.files import require_writable
from robustbench_rl.progress import Reporter
from robustbench_rl.results.schema import Result
from robustbench_rl.results.store import ResultStore
from robustbench_rl.results.table import brief
from robustbench_rl.workflow import pool
from robustbench_rl.workflow.cells import Cell, TaskChoice
from robustbench_rl.workflow.grid import AnyCase, Checked
from robustbench_rl.workflow.plan import Plan
from robustbench_rl.workflow.shards import Shard, ShardResult, status_of

if TYPE_CHECKING:
    from robustbench_rl.workflow.assets import Assets

MAX_JOBS = 256


def _cores() -> int:
    return min(MAX_JOBS, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Resources(Checked):
    """How work is done. On one device, none of this changes a score."""

    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    jobs: int = Field(default_factory=_cores, ge=1, le=MAX_JOBS)
    threads: int = Field(default=1, ge=1, le=MAX_JOBS)
    train: bool = True

    def assets(self, reporter: Reporter) -> Assets:
        """This imports torch, and refuses a device that is not there."""
        from robustbench_rl.workflow.assets import Assets
        from robustbench_rl.workflow.build import find_device

        return Assets(reporter=reporter, device=find_device(self.device), may_train=self.train, threads=self.threads)


@dataclass
class _Running:
    """A cell whose shards are under way."""

    blank: Result
    dataset_std: list[Any] | None
    shards: dict[int, ShardResult] = field(default_factory=dict)

    def finish(self) -> Result:
        parts = [self.shards[index] for index in sorted(self.shards)]
        seconds = round(sum(part.seconds for part in parts), 2)
        if stopped := next((part for part in parts if part.status != "ok"), None):
            return self.blank.updated(status=stopped.status, reason=stopped.reason, seconds=seconds)
        measured = {"scale": parts[0].scale, "max_used": max(part.max_used or 0 for part in parts)}
        try:
            return self.blank.scored(
                [value for part in parts for value in part.returns],
                threat=self.blank.threat.model_copy(update=measured),
                flags=sorted(set().union(*(part.flags for part in parts))),
                provenance=self.blank.provenance.model_copy(update={"device": parts[0].device}),
                seconds=seconds,
            )
        except Exception as error:
            return self.blank.updated(status=status_of(error), reason=describe(error), seconds=seconds)


class Runner:
    def __init__(self, plan: Plan, out: Path, resources: Resources, reporter: Reporter) -> None:
        self._plan, self._resources, self._reporter = plan, resources, reporter
        self._store = ResultStore(out, reporter.warn)
        self._results: dict[Cell, Result] = {}
        self._running: dict[Cell, _Running] = {}
        self._stds: dict[TaskChoice, list[Any]] = {}
        if resources.device == "cuda":
            resources.assets(reporter)
        if plan.missing and not resources.train:
            raise next(iter(plan.missing.values())).refusal()

    def preview(self) -> list[dict[str, Any]]:
        """What `run` would do with each cell. Nothing is written."""
        rows = []
        for cell in self._plan.cells:
            missing = [self._plan.missing.get(training.key) for training in cell.entry.trainings]
            if obstacle := self._plan.obstacle(cell):
                action, detail = "skip" if obstacle.status == "skipped" else "fail", obstacle.reason
            elif any(missing):
                action, detail = "train", "; ".join(f"{each.label}: {each.cost}" for each in missing if each)
            else:
                action, detail = "reuse" if self._store.has(self._plan.blank(cell)) else "run", None
            settings = {"protocol": cell.protocol, "seed": cell.seed, "episodes": cell.episodes}
            rows.append(cell.specs | settings | {"action": action, "reason": detail})
        return rows

    def run(self) -> list[Result]:
        """One result for each cell, in order. Each is stored as soon as it is finished."""
        require_writable(self._store.folder)
        self._train_missing()
        for cell in self._plan.cells:
            self._prepare(cell)
        if reused := sum(result.status == "ok" for result in self._results.values()):
            self._reporter.note(f"Reusing {reused} stored of {len(self._plan.cells)} cells.")
        if self._running:
            self._score()
        return [self._results[cell] for cell in self._plan.cells]

    @cached_property
    def _assets(self) -> Assets:
        return self._resources.assets(self._reporter)

    def _train_missing(self) -> None:
        for key, training in self._plan.missing.items():
            try:
                self._plan.weights[key] = self._assets.weights(training)
            except InputError:
                raise
            except Exception as error:
                self._plan.broken[key] = f"training {training.label} failed: {describe(error)}"

    def _prepare(self, cell: Cell) -> None:
        if obstacle := self._plan.obstacle(cell):
            self._record(cell, obstacle)
            return
        blank = self._plan.blank(cell)
        try:
            if stored := self._store.reusable(blank):
                self._results[cell] = stored
            else:
                self._running[cell] = _Running(
                    blank, self._std(cell.entry.task) if cell.threat.units == "std" else None
                )
        except NewerFormatError as error:
            self._results[cell] = blank.updated(reason=str(error))
        except InputError:
            raise
        except Exception as error:
            self._record(cell, blank.updated(reason=describe(error)))

    def _std(self, task: TaskChoice) -> list[Any]:
        if task not in self._stds:
            self._stds[task] = self._assets.dataset(task).observations.std(0, correction=0).tolist()
        return self._stds[task]

    def _shards(self) -> Iterator[Shard]:
        for cell, running in list(self._running.items()):
            weights = self._plan.weights_of(cell)
            for index in cell.shards:
                if cell in self._running:  # one shard's failure spares the rest
                    yield Shard(
                        cell, index, weights, running.dataset_std, self._resources.device, cell.entry.agent.files
                    )

    def _score(self) -> None:
        total = sum(len(cell.shards) for cell in self._running)
        jobs = min(self._resources.jobs, total)
        here = jobs == 1 or any(running.blank.provenance.live for running in self._running.values())
        finished = pool.run_here(self._shards()) if here else pool.run_in_workers(self._shards(), jobs)
        with self._reporter.bar("Scoring", total) as advance, closing(finished):
            for shard, outcome in finished:
                cell = shard.cell
                if running := self._running.get(cell):
                    left = len(cell.shards) - len(running.shards)
                    running.shards[shard.index] = outcome
                    advance(1 if outcome.status == "ok" else left)
                    if outcome.status != "ok" or left == 1:
                        result = self._running.pop(cell).finish()
                        self._record(cell, result)
                        self._reporter.note(f"{cell.label}: {brief(result)}")

    def _record(self, cell: Cell, result: Result) -> None:
        self._results[cell] = result
        self._store.save(result)
