"""The jobs that play a victim's episodes, and how their scores make a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from robustbench_rl.errors import ComponentError, describe
from robustbench_rl.jobs.job import Done, Job, status_of
from robustbench_rl.plugin import Task
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.fingerprints import fingerprint, opened_by
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.schema import MeasuredThreat, Result, Trace
from robustbench_rl.store.weights import Weights

GPU_SHARDS = 16


def batch_size(task: Task, device: str) -> int:
    """It depends on nothing else, because the width of a batch changes its rounding."""
    return task.shard_size * (GPU_SHARDS if device == "cuda" else task.joined_shards)


@dataclass(frozen=True, kw_only=True)
class Scores:
    returns: list[float]
    lengths: list[int]
    terminated: list[bool]
    max_used: float
    used: list[float]
    flags: set[str]
    scale: list[Any] | None
    trace: Trace | None
    device: str
    opened: dict[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchJob(Job[Scores]):
    cell: Cell
    episodes: range
    weights: Mapping[str, Weights]
    """The victim's."""
    attacker: Weights | None = None
    dataset_std: list[Any] | None = None
    trace: bool = False
    observer: Callable[[Any], None] | None = None
    """Sees each step. A batch that has one cannot be sent to a worker."""

    def _perform(self) -> Scores:
        from robustbench_rl.building import build
        from robustbench_rl.building.arena import Arena
        from robustbench_rl.jobs.playing import score

        cell, device = self.cell, build.find_device(self.device)
        victim, agent = build.victim(cell.victim, self.weights, device, keep=True), cell.victim.agent
        if agent.hash_files() != agent.files:
            raise ComponentError(f"a file of {cell.label} changed while it was being scored")
        arena = Arena(
            victim=victim, threat=cell.threat, protocol=cell.protocol, device=device, dataset_std=self.dataset_std
        )
        adversary = arena.adversary(cell.attack, self.attacker)
        outcome, trace = score(arena, adversary, cell.seed, self.episodes, self.cores, self.trace, self.observer)
        for part in self.parts:  # afterwards, because code may be imported at any step
            if path := fingerprint(part).code.edited():
                raise ComponentError(f"{path} changed while it was being scored")
        return Scores(
            returns=outcome.returns,
            lengths=outcome.lengths,
            terminated=outcome.terminated,
            max_used=outcome.max_used,
            used=outcome.used,
            flags=outcome.flags,
            scale=None if adversary.scale is None else adversary.scale.tolist(),
            trace=trace,
            device=device.type,
            opened=opened_by(self.parts),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ReplayJob(Job[list[float]]):
    """A few steps of a victim that runs the user's code. They show a change in whatever that code reads."""

    victim: VictimSpec
    weights: Mapping[str, Weights]

    def _perform(self) -> list[float]:
        from robustbench_rl.building import build
        from robustbench_rl.sim.replay import replay

        return replay(build.victim(self.victim, self.weights, build.find_device("cpu"), keep=True))


def tally(blank: Result, batches: Sequence[Done[Scores]]) -> Result:
    """A cell's result from its batches, in order. The last may be a skip or a failure."""
    seconds, parts = round(sum(each.seconds for each in batches), 2), [each.value for each in batches if each.value]
    if len(parts) < len(batches):
        return blank.updated(status=batches[-1].status, reason=batches[-1].reason, seconds=seconds)
    threat = blank.threat.model_copy(update={"scale": parts[0].scale, "max_used": max(p.max_used for p in parts)})
    idle = _idleness(threat, [value for part in parts for value in part.used])
    opened = dict(sorted(item for part in parts for item in part.opened.items()))
    try:
        return blank.noting(device=parts[0].device, opened=opened).scored(
            [value for part in parts for value in part.returns],
            lengths=[value for part in parts for value in part.lengths],
            terminated=[value for part in parts for value in part.terminated],
            threat=threat,
            flags=sorted(idle.union(*(part.flags for part in parts))),
            seconds=seconds,
            trace=parts[0].trace,
        )
    except Exception as error:
        return blank.updated(status=status_of(error), reason=describe(error), seconds=seconds)


def _idleness(threat: MeasuredThreat, used: list[float]) -> set[str]:
    """The flag for an attack that did less than it might. Random noise is not meant to reach its bound."""
    if threat.size and not threat.max_used:
        return {"changed-nothing"}
    return {"budget-unspent"} if threat.adaptive and used and fmean(used) < threat.size / 2 else set()
