"""The jobs that make datasets and weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from robustbench_rl.jobs.job import Done, Job
from robustbench_rl.progress import Reporter, quiet_notes
from robustbench_rl.registry.component import Component
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.trainable import Trainable

if TYPE_CHECKING:
    from robustbench_rl.building.assets import Assets

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, eq=False)
class MakingJob(Job[T]):
    threads: int = 1
    """For torch."""
    may_train: bool = True
    quiet: bool = False
    alone: bool = False
    """Whether nothing else shares the terminal, so that its bar may move."""

    def run(self) -> Done[T]:
        with quiet_notes(self.quiet):
            return super().run()

    def _assets(self) -> "Assets":
        from robustbench_rl.building.assets import Assets
        from robustbench_rl.building.build import find_device

        reporter, device = Reporter(self.quiet, animated=self.alone), find_device(self.device)
        return Assets(
            reporter=reporter, device=device, may_train=self.may_train, threads=self.threads, cores=self.cores
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetJob(MakingJob[list[Any]]):
    """It collects the task's dataset unless that is there, and gives the unit of `units=std`."""

    task: TaskChoice
    here: bool = False

    @property
    def parts(self) -> list[Component[Any]]:
        return [self.task]

    @property
    def local(self) -> bool:
        return self.here or super().local

    def _perform(self) -> list[Any]:
        from robustbench_rl.building.assets import dataset_std

        return dataset_std(self._assets().dataset(self.task))


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingJob(MakingJob[dict[str, bytes]]):
    """It gives the contents of the weights' folder."""

    training: Trainable
    out: Path | None = None
    """A zoo folder on the worker's machine, in place of its cache."""

    def _perform(self) -> dict[str, bytes]:
        return self._assets().weights(self.training, self.out).contents()
