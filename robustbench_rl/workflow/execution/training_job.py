"""The job of making one set of weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustbench_rl.progress import Reporter
from robustbench_rl.workflow.execution.jobs import Job, JobResult
from robustbench_rl.workflow.execution.travel import Parcel, arrived, paths
from robustbench_rl.workflow.planning.attackers import AttackTraining
from robustbench_rl.workflow.planning.catalog import NOTHING, only
from robustbench_rl.workflow.planning.trainings import Trainable, Training


@dataclass(frozen=True, kw_only=True)
class TrainingJob(Job):
    training: Trainable
    quiet: bool = False

    @property
    def supplies(self) -> list[Path]:
        training = self.training
        if isinstance(training, AttackTraining):
            return paths(training.parts, [*training.victim_weights.values(), training.smaller])
        return paths(training.parts)

    def _perform(self) -> JobResult:
        from robustbench_rl.workflow.building.assets import Assets
        from robustbench_rl.workflow.building.build import find_device

        reporter = Reporter(self.quiet, animated=False)  # other workers may share the terminal
        assets = Assets(reporter=reporter, device=find_device(self.device), threads=self.threads)
        return JobResult(files=assets.weights(self.training).contents())

    def __reduce__(self) -> tuple[Any, ...]:
        training = self.training
        fields = vars(self) | {"training": Parcel.of(training.parts)}
        if isinstance(training, AttackTraining):
            return _against_victim, (fields, training.protocol, training.victim_weights, training.smaller)
        return _of_victim, (fields,)


def _of_victim(fields: dict[str, Any]) -> TrainingJob:
    parcel, catalog = fields.pop("training"), fields["session"].catalog
    task = parcel.task(catalog)
    agent = only(catalog.agents(parcel.spec("agent"), task.built), "agent") if parcel.spec("agent") else None
    (defense,) = only(catalog.defenses(parcel.spec("defense") or NOTHING, task.built), "defense")
    training = Training(task, agent, defense if parcel.spec("defense") else None)
    parcel.require_same(training.parts)
    return TrainingJob(**fields, training=training)


def _against_victim(fields: dict[str, Any], protocol: Any, weights: Any, smaller: Any) -> TrainingJob:
    victim, attack = fields.pop("training").pairing(fields["session"].catalog)
    here = {key: arrived(each) for key, each in weights.items()}
    training = AttackTraining(victim, attack, protocol, here, smaller=smaller and arrived(smaller))
    return TrainingJob(**fields, training=training)
