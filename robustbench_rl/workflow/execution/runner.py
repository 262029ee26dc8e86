"""Carrying out a plan: train what is missing, reuse what is stored, and run the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.errors import InputError, NewerFormatError, describe
from robustbench_rl.files import require_writable
from robustbench_rl.progress import Reporter
from robustbench_rl.results.schema import Result
from robustbench_rl.results.store import ResultStore
from robustbench_rl.results.table import brief
from robustbench_rl.weights import store
from robustbench_rl.workflow.execution import pool
from robustbench_rl.workflow.execution.jobs import Executor, JobResult, Session, Shard, TrainingJob, run_here, status_of
from robustbench_rl.workflow.planning.cells import Cell, TaskChoice
from robustbench_rl.workflow.planning.grid import AnyCase, Checked
from robustbench_rl.workflow.planning.live import is_live
from robustbench_rl.workflow.planning.plan import Plan

if TYPE_CHECKING:
    from robustbench_rl.workflow.building.assets import Assets

MAX_JOBS = 256


def _cores() -> int:
    return min(MAX_JOBS, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Resources(Checked):
    """How work is done. On one device, none of this changes a score."""

    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    jobs: int = Field(default_factory=_cores, ge=1, le=MAX_JOBS)
    threads: int = Field(default=1, ge=1, le=MAX_JOBS)
    train: bool = True
    cluster: str | None = Field(default=None, min_length=1)

    def assets(self, reporter: Reporter) -> Assets:
        """This imports torch, and refuses a device that is not there."""
        from robustbench_rl.workflow.building.assets import Assets
        from robustbench_rl.workflow.building.build import find_device

        return Assets(reporter=reporter, device=find_device(self.device), may_train=self.train, threads=self.threads)


@dataclass
class _Running:
    """A cell whose shards are under way."""

    blank: Result
    dataset_std: list[Any] | None
    shards: dict[int, JobResult] = field(default_factory=dict)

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
                trace=parts[0].trace,
            )
        except Exception as error:
            return self.blank.updated(status=status_of(error), reason=describe(error), seconds=seconds)


class Runner:
    def __init__(self, plan: Plan, out: Path, resources: Resources, reporter: Reporter, trace: bool = False) -> None:
        self._plan, self._resources, self._reporter, self._trace = plan, resources, reporter, trace
        self._store, self._session, self._device = ResultStore(out, reporter.warn), Session(), resources.device
        self._results: dict[Cell, Result] = {}
        self._running: dict[Cell, _Running] = {}
        self._stds: dict[TaskChoice, list[Any]] = {}
        self._plugins = {part.plugin for cell in plan.cells for part in cell.components}
        self._cleanup = ExitStack()
        if resources.cluster and any(map(is_live, self._plugins)):
            raise InputError("a live object exists in this process alone, so it cannot run on a cluster")
        if resources.device == "cuda" and not resources.cluster:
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
                action, detail = (
                    "reuse" if self._serves(self._store.peek(self._plan.blank(cell)), cell) else "run",
                    None,
                )
            rows.append(cell.specs | cell.settings | {"action": action, "reason": detail})
        return rows

    def run(self) -> list[Result]:
        """One result for each cell, in order. Each is stored as soon as it is finished."""
        require_writable(self._store.folder)
        with self._cleanup:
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
        here = {"device": "auto"} if self._resources.cluster else {}
        return self._resources.model_copy(update=here).assets(self._reporter)

    @cached_property
    def _cluster(self) -> Executor | None:
        """This connects. All of a cluster's jobs use one kind of device, so that no score depends on its worker."""
        if not self._resources.cluster:
            return None
        try:
            from robustbench_rl.workflow.execution.cluster import Cluster
        except ModuleNotFoundError:
            raise InputError("a cluster needs Dask distributed: pip install 'robustbench-rl[cluster]'") from None
        cluster = self._cleanup.enter_context(closing(Cluster(self._resources.cluster, self._plugins, self._reporter)))
        if self._device == "cuda" and not cluster.has_cuda:
            raise InputError("device 'cuda' was asked for, but not every worker has a CUDA device")
        self._device = "cuda" if cluster.has_cuda and self._device != "cpu" else "cpu"
        return cluster

    def _traces(self, cell: Cell) -> bool:
        return self._trace and "vector-observations" in cell.entry.task.built.offers

    def _serves(self, stored: Result | None, cell: Cell) -> bool:
        return stored is not None and (stored.trace is not None or not self._traces(cell))

    def _train_on(self, executor: Executor) -> None:
        require_writable(store.cache())
        for training in self._plan.missing.values():
            self._reporter.note(f"Training {training.label} on the cluster: {training.cost}.")
        jobs = (
            TrainingJob(session=self._session, device=self._device, training=t) for t in self._plan.missing.values()
        )
        with self._reporter.bar("Training", len(self._plan.missing)) as advance, closing(executor(jobs)) as finished:
            for job, outcome in finished:
                advance(1)
                training = job.training
                if outcome.status == "ok":
                    self._plan.weights[training.key] = store.Weights.receive(
                        store.cache() / training.place, outcome.files
                    )
                else:
                    self._plan.broken[training.key] = f"training {training.label} failed: {outcome.reason}"

    def _train_missing(self) -> None:
        if self._plan.missing and self._cluster:
            self._train_on(self._cluster)
            return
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
            if (stored := self._store.reusable(blank)) and self._serves(stored, cell):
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

    def _shards(self, threads: int) -> Iterator[Shard]:
        for cell, running in list(self._running.items()):
            weights = self._plan.weights_of(cell)
            for index in cell.shards:
                if cell in self._running:  # one shard's failure spares the rest
                    yield Shard(
                        session=self._session,
                        device=self._device,
                        threads=threads,
                        cell=cell,
                        index=index,
                        weights=weights,
                        dataset_std=running.dataset_std,
                        files=cell.files,
                        trace=index == 0 and self._traces(cell),
                    )

    def _score(self) -> None:
        total, cores = sum(len(cell.shards) for cell in self._running), self._resources.jobs
        workers = 1 if any(each.blank.provenance.live for each in self._running.values()) else min(cores, total)
        local: Any = run_here if workers == 1 else partial(pool.run_in_workers, workers=workers)
        # Cores that no worker takes step simulators.
        finished = (self._cluster or local)(self._shards(1 if self._cluster else cores // workers))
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
