"""Which device each victim runs on. A GPU gets only those that behave there as they do on the CPU.

Unless it is asked for by name, it also gets only large ones. Episodes are played a step at a time, so a small network
spends its time launching kernels, and the workers take turns on one GPU where they would have had a core each.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial

from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.jobs.graph import Graph
from robustbench_rl.jobs.job import Job
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.weights import Weights

LARGE = 1_000_000  # parameters


class Placement:
    def __init__(self, graph: Graph, asked: str, reporter: Reporter, workers: int = 1) -> None:
        """So many workers are asked what `auto` means, so that they all import torch at once."""
        self._graph, self._asked, self._reporter, self._workers = graph, asked, reporter, workers
        self._best = None if asked == "auto" else asked
        self._tried: dict[Hashable, str] = {}

    def known(self, victim: VictimSpec) -> str | None:
        """What `auto` means is known only once there has been work to do, because asking would import torch."""
        return self._tried.get(victim.key, self._best if self._best in ("cpu", self._asked) else None)

    async def best(self) -> str:
        """Where agents and defenses train."""
        if self._graph.cluster_has_cuda:  # all of a cluster's jobs use one kind of device, whichever worker gets them
            cuda = self._graph.cluster_has_cuda()
            if self._asked == "cuda" and not cuda:
                raise InputError("device 'cuda' was asked for, but not every worker has a CUDA device")
            self._best = self._best or ("cuda" if cuda else "cpu")
        elif self._best is None:
            asked = [self._graph.job(DeviceQuery(), key=("device", each)) for each in range(self._workers)]
            self._best = "cuda" if {(await each).value for each in asked} == {"cuda"} else "cpu"
        return self._best

    async def of(self, victim: VictimSpec, weights: Mapping[str, Weights]) -> str:
        if await self.best() == "cpu":
            return "cpu"
        return await self._graph.start(partial(self._try, victim, weights), key=("trial", victim.key))

    async def _try(self, victim: VictimSpec, weights: Mapping[str, Weights]) -> str:
        least = LARGE if self._asked == "auto" else 0
        done = await GpuTrial(device="cuda", victim=victim, weights=weights, least_parameters=least)
        if (fault := done.reason) and self._asked == "cuda":
            raise InputError(f"{victim.label} cannot run on the GPU: {fault}. Use the device 'auto' or 'cpu'")
        if fault:
            self._reporter.warn(f"{victim.label} runs on the CPU, because on the GPU {fault.removesuffix('.')}.")
        return self._tried.setdefault(victim.key, "cuda" if done.value else "cpu")


@dataclass(frozen=True, kw_only=True, eq=False)
class DeviceQuery(Job[str]):
    def _perform(self) -> str:
        from robustbench_rl.building.build import find_device

        return find_device("auto").type


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuTrial(Job[bool]):
    """Whether the victim is large enough for the GPU. It fails if the victim must not run there."""

    victim: VictimSpec
    weights: Mapping[str, Weights]
    least_parameters: int

    def _perform(self) -> bool:
        from robustbench_rl.building import build, gpu_trial

        make = partial(build.victim, self.victim, self.weights)
        if self.least_parameters and gpu_trial.parameters(make) < self.least_parameters:
            return False
        if fault := gpu_trial.gpu_fault(make, build.find_device(self.device)):
            raise ComponentError(fault)
        return True
