"""Which device each victim runs on. A GPU gets only those that behave there as they do on the CPU."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from robustbench_rl.building.session import Session
from robustbench_rl.errors import InputError
from robustbench_rl.jobs.jobs import Executor, Job, JobResult
from robustbench_rl.jobs.travel import Parcel, arrived, paths
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.weights import Weights

JOINED_SHARDS = {"cuda": 16}
"""By device: how many shards are one batch, which the first of them runs."""


class Placement:
    def __init__(self, asked: str, session: Session, reporter: Reporter) -> None:
        self.device = asked
        """The best that there is, or `auto` until that is known."""
        self._asked, self._session, self._reporter = asked, session, reporter
        self._tried: dict[Hashable, str] = {}

    def of(self, victim: VictimSpec) -> str:
        return self._tried.get(_key(victim), self.device)

    def look(self, executor: Executor, workers: int) -> None:
        """Find out what `auto` means. Every worker is asked, so that they all import torch at once."""
        if self.device == "auto":
            found = {each.device for _, each in executor([DeviceQuery(session=self._session, device="auto")] * workers)}
            self.device = "cuda" if found == {"cuda"} else "cpu"

    def settle(
        self,
        victims: Mapping[VictimSpec, Mapping[str, Weights]],
        executor: Executor,
        restart: Callable[[], None] = lambda: None,
    ) -> None:
        """Try those that are new. Some CUDA errors spoil the whole process, so workers restart after a fault."""
        trial = partial(GpuTrial, session=self._session, device="cuda")
        new = {} if self.device == "cpu" else {_key(each): each for each in victims}
        while untried := [each for key, each in new.items() if key not in self._tried]:
            with closing(executor(trial(victim=each, weights=victims[each]) for each in untried)) as finished:
                fault = any(self._record(job.victim, outcome.reason) for job, outcome in finished)
            if fault:
                restart()

    def _record(self, victim: VictimSpec, fault: str | None) -> str | None:
        self._tried[_key(victim)] = "cpu" if fault else "cuda"
        label = "{agent} + {defense} on {task}".format(**victim.specs)
        if fault and self._asked == "cuda":
            raise InputError(f"{label} cannot run on the GPU: {fault}. Use the device 'auto' or 'cpu'")
        if fault:
            self._reporter.warn(f"{label} runs on the CPU, because on the GPU {fault.removesuffix('.')}.")
        return fault


def _key(victim: VictimSpec) -> Hashable:
    return tuple((part.plugin, part.spec) for part in victim.parts)


@dataclass(frozen=True, kw_only=True)
class DeviceQuery(Job):
    def _perform(self) -> JobResult:
        from robustbench_rl.building.build import find_device

        return JobResult(device=find_device(self.device).type)


@dataclass(frozen=True, kw_only=True)
class GpuTrial(Job):
    """Its result has a `reason` if the victim must not run on the GPU."""

    victim: VictimSpec
    weights: Mapping[str, Weights]

    @property
    def supplies(self) -> list[Path]:
        return paths(self.victim.parts, self.weights.values())

    def _perform(self) -> JobResult:
        from robustbench_rl.building import build, gpu_trial

        make = partial(build.victim, self.victim, self.weights)
        return JobResult(reason=gpu_trial.gpu_fault(make, build.find_device(self.device)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (vars(self) | {"victim": Parcel.of(self.victim.parts)},)


def _unpacked(fields: dict[str, Any]) -> GpuTrial:
    fields.update(
        victim=fields["victim"].victim(fields["session"].catalog),
        weights={key: arrived(each) for key, each in fields["weights"].items()},
    )
    return GpuTrial(**fields)
