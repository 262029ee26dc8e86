"""Putting a cell's shards together as its result."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from robustbench_rl.errors import describe
from robustbench_rl.jobs.jobs import JobResult, status_of
from robustbench_rl.store.schema import MeasuredThreat, Result


@dataclass
class Tally:
    """A cell whose shards are under way."""

    dataset_std: list[Any] | None
    shards: dict[int, JobResult] = field(default_factory=dict)

    def finish(self, unscored: Result) -> Result:
        parts = [self.shards[index] for index in sorted(self.shards)]
        seconds = round(sum(part.seconds for part in parts), 2)
        if stopped := next((part for part in parts if part.status != "ok"), None):
            return unscored.updated(status=stopped.status, reason=stopped.reason, seconds=seconds)
        measured = {"scale": parts[0].scale, "max_used": max(part.max_used or 0 for part in parts)}
        threat = unscored.threat.model_copy(update=measured)
        idle = _idleness(threat, [value for part in parts for value in part.used])
        try:
            return unscored.scored(
                [value for part in parts for value in part.returns],
                threat=threat,
                flags=sorted(idle.union(unscored.flags, *(part.flags for part in parts))),
                provenance=unscored.provenance.model_copy(update={"device": parts[0].device}),
                seconds=seconds,
                trace=parts[0].trace,
            )
        except Exception as error:
            return unscored.updated(status=status_of(error), reason=describe(error), seconds=seconds)


def _idleness(threat: MeasuredThreat, used: list[float]) -> set[str]:
    """The flag for an attack that did less than it might. Random noise is not meant to reach its bound."""
    if threat.size and not threat.max_used:
        return {"changed-nothing"}
    return {"budget-unspent"} if threat.adaptive and used and fmean(used) < threat.size / 2 else set()
