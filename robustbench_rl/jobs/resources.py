"""How work is done, and where."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from robustbench_rl.building.session import Session
from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.jobs.jobs import run_here
from robustbench_rl.jobs.placement import Placement
from robustbench_rl.jobs.pool import run_in_workers
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.grid import AnyCase, Checked
from robustbench_rl.spec.victims import VictimSpec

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

    def suiting(self, victim: VictimSpec, reporter: Reporter) -> Resources:
        """With the device for this victim. One that is still to be trained will show there whether it can run."""
        from robustbench_rl.building.build import find_device

        if find_device(self.device).type == "cpu":
            return self
        weights = {each.key: found for each in victim.trainings if (found := each.find())}
        if any(each.key not in weights for each in victim.trainings):
            return self
        placement = Placement(self.device, Session(), reporter)
        placement.settle({victim: weights}, partial(run_in_workers, workers=1) if always_in_workers.get() else run_here)
        return self.model_copy(update={"device": placement.of(victim)})

    def assets(self, reporter: Reporter) -> Assets:
        """This imports torch, and refuses a device that is not there."""
        from robustbench_rl.building.assets import Assets
        from robustbench_rl.building.build import find_device
        from robustbench_rl.jobs.training_job import train_in_worker

        device = find_device(self.device)
        cores = self.threads if self.sparing and device.type == "cpu" else self.jobs
        apart = partial(train_in_worker, device=device.type, threads=self.threads, cores=cores, reporter=reporter)
        return Assets(
            reporter=reporter,
            device=device,
            may_train=self.train,
            threads=self.threads,
            cores=cores,
            delegate=apart if always_in_workers.get() else None,
        )
