"""How work is done, and where."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from robustbench_rl.building import loaded_models
from robustbench_rl.errors import ComponentError, InputError, Unsupported
from robustbench_rl.jobs.graph import Graph
from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.jobs.placement import Placement
from robustbench_rl.jobs.pool import WorkerPool
from robustbench_rl.jobs.training import TrainingJob
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.grid import AnyCase, Checked
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store import weights as store
from robustbench_rl.store.weights import Weights

if TYPE_CHECKING:
    from robustbench_rl.building.assets import Assets

MAX_JOBS = 256


def _cores() -> int:
    return min(MAX_JOBS, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Resources(Checked):
    """How work is done. On one device, none of this changes a score."""

    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    jobs: int = Field(default_factory=_cores, ge=1, le=MAX_JOBS)
    threads: int = Field(default=1, ge=1, le=MAX_JOBS)
    sparing: bool = False
    """Whether simulators keep to `threads` cores too, unless a GPU is waiting for them."""
    train: bool = True
    cluster: str | None = Field(default=None, min_length=1)

    @contextmanager
    def graph(self, plugins: Collection[Plugin], reporter: Reporter) -> Iterator[Graph]:
        """On this machine's cores, or on the cluster."""
        if not self.cluster:
            if self.device == "cuda":
                self.assets(reporter)
            with closing(WorkerPool(self.jobs)) as pool, loaded_models.forgetting():
                yield Graph(pool, self.jobs)
            return
        if any(map(is_live, plugins)):
            raise InputError("a live object exists in this process alone, so it cannot run on a cluster")
        try:
            from robustbench_rl.jobs.cluster import Cluster
        except ModuleNotFoundError:
            raise InputError("a cluster needs Dask distributed: pip install distributed") from None
        with closing(Cluster(self.cluster, plugins, reporter)) as cluster:
            yield Graph(cluster, self.jobs, cluster.has_cuda)

    def suiting(self, victim: VictimSpec, reporter: Reporter) -> Resources:
        """With the device for this victim. One that is still to be trained will show there whether it can run."""
        from robustbench_rl.building.build import find_device

        if find_device(self.device).type == "cpu":
            return self
        weights = {each.key: found for each in victim.trainings if (found := each.find())}
        if any(each.key not in weights for each in victim.trainings):
            return self
        with self.graph((), reporter) as graph:
            device = graph.run(graph.start(partial(Placement(graph, self.device, reporter).of, victim, weights)))
        return self.model_copy(update={"device": device})

    def assets(self, reporter: Reporter) -> Assets:
        """This imports torch, and refuses a device that is not there."""
        from robustbench_rl.building.assets import Assets
        from robustbench_rl.building.build import find_device

        device = find_device(self.device)
        cores = self.threads if self.sparing and device.type == "cpu" else self.jobs
        return Assets(
            reporter=reporter,
            device=device,
            may_train=self.train,
            threads=self.threads,
            cores=cores,
            delegate=partial(self._train_apart, device.type, cores, reporter) if always_in_workers.get() else None,
        )

    def _train_apart(
        self, device: str, cores: int, reporter: Reporter, training: Trainable, out: Path | None
    ) -> Weights:
        """What `Assets.weights` would return or raise, from a process of its own."""
        job = TrainingJob(
            device=device,
            cores=cores,
            threads=self.threads,
            quiet=reporter.quiet,
            alone=True,
            training=training,
            out=out,
        )
        try:
            with closing(WorkerPool(1)) as pool:
                done = (graph := Graph(pool, 1)).run(graph.job(job))
        finally:
            reporter.show_cursor()
        if done.value is None:
            raise (InputError if done.refused else Unsupported if done.status == "skipped" else ComponentError)(
                done.reason
            )
        return Weights.receive((out or store.cache()) / training.stem, done.value)
