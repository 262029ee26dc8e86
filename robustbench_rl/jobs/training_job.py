"""The job of making one set of weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustbench_rl.building.session import Session
from robustbench_rl.errors import ComponentError, InputError, Unsupported
from robustbench_rl.jobs import pool
from robustbench_rl.jobs.jobs import Job, JobResult
from robustbench_rl.jobs.travel import Parcel, arrived, paths
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.catalog import NOTHING, only
from robustbench_rl.spec.trainings import Trainable, Training
from robustbench_rl.store.weights import Weights

if TYPE_CHECKING:
    from robustbench_rl.building.assets import Assets


@dataclass(frozen=True, kw_only=True)
class TrainingJob(Job):
    training: Trainable
    cores: int = 1
    """For stepping simulators."""
    quiet: bool = False
    alone: bool = False
    """Whether no other worker shares the terminal, so that its bar may move."""
    out: Path | None = None
    """A zoo folder on the worker's machine, in place of its cache."""

    @property
    def supplies(self) -> list[Path]:
        training = self.training
        if isinstance(training, AttackTraining):
            return paths(training.parts, [*training.victim_weights.values(), training.smaller])
        return paths(training.parts)

    def _perform(self) -> JobResult:
        return JobResult(files=self._assets().weights(self.training, self.out).contents())

    def _assets(self) -> "Assets":
        from robustbench_rl.building.assets import Assets
        from robustbench_rl.building.build import find_device

        reporter = Reporter(self.quiet, animated=self.alone)
        return Assets(reporter=reporter, device=find_device(self.device), threads=self.threads, cores=self.cores)

    def __reduce__(self) -> tuple[Any, ...]:
        training = self.training
        fields = vars(self) | {"training": Parcel.of(training.parts)}
        if isinstance(training, AttackTraining):
            return _against_victim, (type(self), fields, training.protocol, training.victim_weights, training.smaller)
        return _of_victim, (fields,)


def train_in_worker(
    training: Trainable, out: Path | None, *, device: str, threads: int, cores: int, reporter: Reporter
) -> Weights:
    """What `Assets.weights` would return or raise, from a process of its own."""
    job = TrainingJob(
        session=Session(),
        device=device,
        threads=threads,
        cores=cores,
        training=training,
        quiet=reporter.quiet,
        alone=True,
        out=out,
    )
    try:
        ((_, outcome),) = pool.run_in_workers([job], 1)
    finally:
        reporter.show_cursor()
    if outcome.status != "ok":
        kind = InputError if outcome.refused else Unsupported if outcome.status == "skipped" else ComponentError
        raise kind(outcome.reason)
    if not (weights := training.find(out)):
        raise ComponentError(f"a file of {training.label} changed while it was being trained")
    return weights


def _of_victim(fields: dict[str, Any]) -> TrainingJob:
    parcel, catalog = fields.pop("training"), fields["session"].catalog
    task = parcel.task(catalog)
    agent = only(catalog.agents(parcel.spec("agent"), task.built), "agent") if parcel.spec("agent") else None
    (defense,) = only(catalog.defenses(parcel.spec("defense") or NOTHING, task.built), "defense")
    training = Training(task, agent, defense if parcel.spec("defense") else None)
    parcel.require_same(training.parts)
    return TrainingJob(**fields, training=training)


def _against_victim(
    kind: type[TrainingJob], fields: dict[str, Any], protocol: Any, weights: Any, smaller: Any
) -> TrainingJob:
    victim, attack = fields.pop("training").pairing(fields["session"].catalog)
    here = {key: arrived(each) for key, each in weights.items()}
    training = AttackTraining(victim, attack, protocol, here, smaller=smaller and arrived(smaller))
    return kind(**fields, training=training)
