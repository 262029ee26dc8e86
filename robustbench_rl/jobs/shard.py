"""The job of scoring one batch of a cell's episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustbench_rl.errors import ComponentError
from robustbench_rl.jobs.jobs import Job, JobResult
from robustbench_rl.jobs.travel import Parcel, arrived, paths
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.store.weights import Weights


@dataclass(frozen=True, kw_only=True)
class Shard(Job):
    cell: Cell
    index: int
    weights: Mapping[str, Weights]
    """The victim's."""
    attacker: Weights | None
    dataset_std: list[Any] | None
    trace: bool = False
    observer: Callable[[Any], None] | None = None
    """Sees each step. A shard that has one cannot be sent to a worker."""

    @property
    def supplies(self) -> list[Path]:
        return paths(self.cell.components, [*self.weights.values(), self.attacker])

    def _perform(self) -> JobResult:
        from robustbench_rl.building import build
        from robustbench_rl.building.arena import Arena
        from robustbench_rl.jobs.scoring import score

        cell, device = self.cell, build.find_device(self.device)
        victim, agent = build.victim(cell.victim, self.weights, device, session=self.session), cell.victim.agent
        if agent.hash_files() != agent.files:
            raise ComponentError(f"a file of {cell.label} changed while it was being scored")
        arena = Arena(
            victim=victim, threat=cell.threat, protocol=cell.protocol, device=device, dataset_std=self.dataset_std
        )
        scored = score(
            arena, cell, self.attacker, self.index, threads=self.threads, trace=self.trace, observer=self.observer
        )
        for part in cell.components:  # afterwards, because code may be imported at any step
            if path := fingerprint(part).code.edited():
                raise ComponentError(f"{path} changed while it was being scored")
        return scored

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (vars(self) | {"cell": Parcel.of(self.cell.components)}, self.cell.settings)


def _unpacked(fields: dict[str, Any], settings: dict[str, Any]) -> Shard:
    victim, attack = fields["cell"].pairing(fields["session"].catalog)
    fields.update(
        cell=Cell(victim, attack, **settings),
        weights={key: arrived(each) for key, each in fields["weights"].items()},
        attacker=fields["attacker"] and arrived(fields["attacker"]),
    )
    return Shard(**fields)
