"""Carrying out a plan: train what is missing, reuse what is stored, and run the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from robustbench_rl.building.session import Session
from robustbench_rl.errors import InputError, NewerFormatError, describe
from robustbench_rl.files import require_writable
from robustbench_rl.jobs.contests import has_members, spread
from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.jobs.jobs import Executor, run_here, status_of
from robustbench_rl.jobs.placement import JOINED_SHARDS, Placement
from robustbench_rl.jobs.pool import WorkerPool
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.jobs.shard import Shard
from robustbench_rl.jobs.tally import Tally
from robustbench_rl.jobs.training_job import TrainingJob
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.printing.table import brief
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.plan import Obstacle, Plan
from robustbench_rl.spec.preview import preparations
from robustbench_rl.spec.records import Records
from robustbench_rl.spec.reuse import StoredCells, other_conditions
from robustbench_rl.spec.trainings import Trainable
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store import weights as store
from robustbench_rl.store.results import ResultStore
from robustbench_rl.store.schema import Result
from robustbench_rl.store.weights import Weights

if TYPE_CHECKING:
    from robustbench_rl.building.assets import Assets


class Runner:
    def __init__(
        self,
        plan: Plan,
        out: Path,
        resources: Resources,
        reporter: Reporter,
        trace: bool = False,
        *,
        rerun: bool = False,
        for_track: bool = False,
    ) -> None:
        self._plan, self._resources, self._reporter, self._trace = plan, resources, reporter, trace
        self._store, self._session = ResultStore(out, reporter.warn), Session()
        self._placement, self._pool = Placement(resources.device, self._session, reporter), WorkerPool(resources.jobs)
        self._results: dict[Cell, Result] = {}
        self._shelf = StoredCells(self._store)
        self._rerun, self._for_track, self._stored = rerun, for_track, dict[Cell, Result]()
        self._running: dict[Cell, Tally] = {}
        self._stds: dict[TaskChoice, list[Any]] = {}
        self._plugins = {part.plugin for cell in plan.cells for part in cell.components}
        self._cleanup = ExitStack()
        if resources.cluster and any(map(is_live, self._plugins)):
            raise InputError("a live object exists in this process alone, so it cannot run on a cluster")
        if resources.device == "cuda" and not resources.cluster:
            resources.assets(reporter)
        if plan.missing and not resources.train:
            raise plan.missing[0].refusal()
        for warning in dict.fromkeys(text for cell in plan.cells for text in cell.victim.warnings):
            reporter.warn(warning)

    def preview(self) -> list[dict[str, Any]]:
        """What `run` would do with each cell. Nothing is written."""
        rows, records = [], Records(self._plan)
        for cell in self._plan.cells:
            detail = None
            if obstacle := self._plan.obstacle(cell):
                action, detail = "skip" if obstacle.status == "skipped" else "fail", obstacle.reason
            elif (stored := self._peek(cell, records)) and self._serves(stored, cell):
                action, detail = "reuse", other_conditions(stored, self._known_device(cell))
                detail = detail and f"{detail}. --rerun scores afresh"
            else:
                action = "train" if self._plan.missing_for(cell) else "run"
                detail = "; ".join(preparations(self._plan, cell)) or None
            rows.append(cell.specs | cell.settings | {"action": action, "reason": detail})
        return rows

    def stored(self, cell: Cell) -> Result | None:
        """The result that `run` would reuse."""
        return None if self._rerun or self._plan.obstacle(cell) else self._peek(cell, Records(self._plan))

    def run(self) -> list[Result]:
        """One result for each cell, in order. Each is stored as soon as it is finished."""
        require_writable(self._store.folder)
        with self._cleanup, closing(self._pool):
            while trainings := self._plan.next_trainings():
                self._plan = self._plan.after(self._train(trainings))
            records = Records(self._plan)
            for cell in self._plan.cells:
                self._prepare(cell, records)
            if reused := [cell for cell, result in self._results.items() if result.status == "ok"]:
                self._reporter.note(f"Reusing {len(reused)} stored of {len(self._plan.cells)} cells.")
            if self._running:
                self._score(records)
            self._disclose(reused, records)
        for task in sorted({each.task for each in self._results.values() if "unseeded-environment" in each.flags}):
            self._reporter.warn(
                f"the environment of {task} does not repeat from its seed, so its cells are not paired and their "
                "returns will not repeat. Draw all its randomness from the seed that reset gets (self.np_random)."
            )
        results = [self._labelled(cell, self._results[cell]) for cell in self._plan.cells]
        self._store.relabel(
            (result, cell.victim.labels) for cell, result in zip(self._plan.cells, results, strict=True)
        )
        return results

    def _assets(self, device: str | None = None) -> Assets:
        here = device or ("auto" if self._resources.cluster else self._resources.device)
        return self._resources.model_copy(update={"device": here}).assets(self._reporter)

    @cached_property
    def _cluster(self) -> Executor | None:
        """This connects. All of a cluster's jobs use one kind of device, so that no score depends on its worker."""
        if not self._resources.cluster:
            return None
        try:
            from robustbench_rl.jobs.cluster import Cluster
        except ModuleNotFoundError:
            raise InputError("a cluster needs Dask distributed: pip install 'robustbench-rl[cluster]'") from None
        cluster = self._cleanup.enter_context(closing(Cluster(self._resources.cluster, self._plugins, self._reporter)))
        if self._resources.device == "cuda" and not cluster.has_cuda:
            raise InputError("device 'cuda' was asked for, but not every worker has a CUDA device")
        self._placement.device = "cuda" if cluster.has_cuda and self._resources.device != "cpu" else "cpu"
        return cluster

    def _traces(self, cell: Cell) -> bool:
        replaces_one = cell in self._stored and self._stored[cell].trace is not None
        return replaces_one or (self._trace and "vector-observations" in cell.victim.task.built.offers)

    def _peek(self, cell: Cell, records: Records) -> Result | None:
        return None if self._plan.missing_for(cell) else self._shelf.scored(cell, records.unscored(cell))

    def _serves(self, stored: Result, cell: Cell) -> bool:
        return not self._rerun and (stored.trace is not None or not self._traces(cell))

    def _known_device(self, cell: Cell) -> str | None:
        """What `auto` means is known only once there has been work to do, because asking would import torch."""
        return None if self._placement.device == "auto" else self._placement.of(cell.victim)

    def _disclose(self, reused: list[Cell], records: Records) -> None:
        """Say which reused cells were scored under other conditions than today's, or than each other's."""
        total, devices = len(self._plan.cells), Counter(self._results[cell].provenance.device for cell in reused)
        found = Counter(other_conditions(self._results[c], self._known_device(c)) for c in reused)
        if self._placement.device == "auto" and len(devices) > 1:
            found.update({f"scored with the device {name}": count for name, count in devices.items()})
        for conditions, count in found.items():
            if conditions:
                self._reporter.warn(
                    f"{count} of {total} cells are reused as they were {conditions}, so they may not compare with "
                    "other scores. Add --rerun to score them afresh."
                )

    def _workers(self, jobs: int, plugins: Iterable[Plugin]) -> int:
        """How many local processes share these jobs. A live object exists in this one alone."""
        return 1 if any(map(is_live, plugins)) else min(self._resources.jobs, jobs)

    def _executor(self, workers: int) -> Executor:
        return self._cluster or (run_here if workers == 1 and not always_in_workers.get() else self._pool)

    def _place(self, victims: Mapping[VictimSpec, Mapping[str, Weights]], workers: int) -> None:
        executor = self._executor(workers)
        self._placement.look(executor, workers)
        self._placement.settle(victims, executor, self._pool.close)

    def _train(self, trainings: list[Trainable]) -> dict[str, Weights | Obstacle]:
        attackers = [each for each in trainings if isinstance(each, AttackTraining)]
        jobs = sum(1 + len(each.members) for each in attackers) or 1
        workers = self._workers(jobs, (part.plugin for each in trainings for part in each.parts))
        if attackers:
            self._place({each.victim: each.victim_weights for each in attackers}, workers)
        if self._cluster or workers > 1:
            return self._train_on(workers, trainings)
        return {training.key: self._train_here(training) for training in trainings}

    def _device_for(self, training: Trainable) -> str:
        return self._placement.of(training.victim) if isinstance(training, AttackTraining) else self._placement.device

    def _train_here(self, training: Trainable) -> Weights | Obstacle:
        try:
            return self._assets(self._device_for(training)).weights(training)
        except InputError:
            raise
        except Exception as error:
            return _obstacle(training, status_of(error), describe(error))

    def _train_on(self, workers: int, trainings: list[Trainable]) -> dict[str, Weights | Obstacle]:
        require_writable(store.cache())
        for each in trainings:
            if self._cluster or has_members(each):
                self._reporter.note(f"Training {each.label}{' on the cluster' if self._cluster else ''}: {each.cost}.")
        job_for = partial(TrainingJob, session=self._session, cores=self._share(workers), quiet=self._reporter.quiet)
        jobs = [job_for(training=each, device=self._device_for(each)) for each in trainings]
        outcomes: dict[str, Weights | Obstacle] = {}
        with closing(spread(jobs, self._executor(workers), self._reporter)) as finished:
            for training, outcome in finished:
                if outcome.refused:
                    raise InputError(outcome.reason)
                if outcome.status == "ok":
                    outcomes[training.key] = Weights.receive(store.cache() / training.place, outcome.files)
                else:
                    outcomes[training.key] = _obstacle(training, outcome.status, outcome.reason)
                self._reporter.note(f"Finished {len(outcomes)} of {len(trainings)} trainings.")
        return outcomes

    def _share(self, workers: int) -> int:
        """Cores that no worker takes step simulators."""
        return 1 if self._cluster else -(-self._resources.jobs // workers)

    def _prepare(self, cell: Cell, records: Records) -> None:
        if obstacle := self._plan.obstacle(cell):
            self._record(cell, records.unscored(cell, obstacle))
            return
        try:
            if stored := self._shelf.scored(cell, records.unscored(cell)):
                self._stored[cell] = stored
            if stored and self._serves(stored, cell):
                self._results[cell] = stored
            else:
                self._running[cell] = Tally(self._std(cell.victim.task) if cell.threat.units == "std" else None)
        except NewerFormatError as error:
            self._results[cell] = records.unscored(cell, Obstacle("failed", str(error)))
        except InputError:
            raise
        except Exception as error:
            self._record(cell, records.unscored(cell, Obstacle("failed", describe(error))))

    def _std(self, task: TaskChoice) -> list[Any]:
        from robustbench_rl.building.assets import dataset_std

        if task not in self._stds:
            self._stds[task] = dataset_std(self._assets().dataset(task))
        return self._stds[task]

    def _batches(self, cell: Cell) -> range:
        """The shards that are jobs. Where several are one batch, the first stands for them all."""
        return cell.shards[:: JOINED_SHARDS.get(self._placement.of(cell.victim), 1)]

    def _shards(self, workers: int) -> Iterator[Shard]:
        """The first cell gives a score soon. The slow ones follow, so that none is left to run alone at the end."""
        first, *rest = self._running
        tallies, threads = dict(self._running), self._share(workers)
        for cell in [first, *(sorted(rest, key=_slowness, reverse=True) if workers > 1 else rest)]:
            weights = self._plan.weights_of(cell)
            for index in self._batches(cell):
                if cell in self._running:  # one shard's failure spares the rest
                    yield Shard(
                        session=self._session,
                        device=self._placement.of(cell.victim),
                        threads=threads,
                        cell=cell,
                        index=index,
                        weights=weights,
                        attacker=self._plan.attacker_of(cell),
                        dataset_std=tallies[cell].dataset_std,
                        trace=index == 0 and self._traces(cell),
                    )

    def _score(self, records: Records) -> None:
        plugins = (part.plugin for cell in self._running for part in cell.components)
        workers = self._workers(sum(len(cell.shards) for cell in self._running), plugins)
        self._place({cell.victim: self._plan.weights_of(cell) for cell in self._running}, workers)
        total = sum(len(self._batches(cell)) for cell in self._running)
        finished = self._executor(workers)(self._shards(min(workers, total)))
        with self._reporter.bar("Scoring", total) as advance, closing(finished):
            for shard, outcome in finished:
                cell = shard.cell
                if running := self._running.get(cell):
                    left = len(self._batches(cell)) - len(running.shards)
                    running.shards[shard.index] = outcome
                    advance(1 if outcome.status == "ok" else left)
                    if outcome.status != "ok" or left == 1:
                        result = self._running.pop(cell).finish(records.unscored(cell))
                        self._record(cell, result)
                        self._reporter.note(f"{cell.label}: {brief(result)}")

    def _labelled(self, cell: Cell, result: Result) -> Result:
        """A stored label stays until another is given."""
        return result.labelled(self._stored.get(cell, result).labels | cell.victim.labels)

    def _record(self, cell: Cell, result: Result) -> None:
        self._results[cell] = result = self._labelled(cell, result)
        if result.status == "ok" or cell not in self._stored:
            try:
                self._shelf.save(cell, result)
            except NewerFormatError as error:
                self._results[cell] = Records(self._plan).unscored(cell, Obstacle("failed", str(error)))
        else:
            self._reporter.warn(f"{cell.label} could not be scored again, so its stored result is kept.")


def _slowness(cell: Cell) -> int:
    """A filter costs more at each call of the victim, and an adaptive attack makes many more calls."""
    return cell.threat.adaptive + any(defense.plugin.factory for defense in cell.victim.defenses)


def _obstacle(training: Trainable, status: Literal["skipped", "failed"], reason: str | None) -> Obstacle:
    """An attack that cannot learn against a victim is skipped, like any other that does not suit it."""
    if status == "skipped" and isinstance(training, AttackTraining):
        return Obstacle("skipped", str(reason))
    return Obstacle("failed", f"training {training.label} failed: {reason}")
