"""What each cell still needs, worked out before anything is loaded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from robustbench_rl.errors import DamagedFileError
from robustbench_rl.grouping import grouped
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.certifying import Question
from robustbench_rl.spec.trainings import Trainable
from robustbench_rl.store.weights import Weights


@dataclass(frozen=True)
class Obstacle:
    """Why a cell cannot be run, or why weights cannot be had."""

    status: Literal["skipped", "failed"]
    reason: str
    unmet: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """It never changes: `after` gives the plan that follows some training."""

    cells: tuple[Cell, ...]
    question: Question | None
    """Given where the cells are to be certified."""
    settled: Mapping[str, Weights | Obstacle] = field(default_factory=dict)
    """By training key: the weights, or why there will be none."""

    @classmethod
    def of(cls, cells: Iterable[Cell], question: Question | None = None) -> "Plan":
        plan = cls(tuple(cells), question)
        for cell in plan.cells:
            # Bad input, such as a file that does not fit, refuses the whole command before any work is done.
            _ = cell.files, question and question.about_cell(cell)
        return plan.after(_stored(plan.missing))

    def after(self, outcomes: Mapping[str, Weights | Obstacle]) -> "Plan":
        """With these trainings settled, and the stored attackers of any victim that they complete."""
        plan = replace(self, settled={**self.settled, **outcomes})
        attackers = _stored(each for each in plan.missing if isinstance(each, AttackTraining))
        return replace(plan, settled={**plan.settled, **attackers})

    @cached_property
    def missing(self) -> list[Trainable]:
        """What must be trained, as far as can be told yet."""
        runnable = [cell for cell in self.cells if not self._unmet(cell)]
        wanted = {each.key: each for cell in runnable for each in self._keyed(cell)}
        return [each for key, each in wanted.items() if key not in self.settled]

    def next_trainings(self) -> list[Trainable]:
        """Those that can run side by side now. An ensemble's budgets go in rising order, each building on the last."""
        attackers = [each for each in self.missing if isinstance(each, AttackTraining)]
        if len(attackers) < len(self.missing):
            return [each for each in self.missing if not isinstance(each, AttackTraining)]
        series = grouped(attackers, lambda each: each.series if each.ensemble else each.key).values()
        return [min(rungs, key=lambda each: each.threat.eps or 0).building_on_stored() for rungs in series]

    def missing_for(self, cell: Cell) -> list[Trainable]:
        """What must be trained for this cell, with an attacker whose victim is still to be trained."""
        missing = [each for each in self._keyed(cell) if each.key not in self.settled]
        waiting = is_fitted(cell.attack) and cell not in self._attackers
        return [*missing, AttackTraining(cell.victim, cell.attack, cell.protocol, {})] if waiting else missing

    def weights_of(self, cell: Cell) -> dict[str, Weights]:
        """The victim's, by training key."""
        found = ((training.key, self.settled.get(training.key)) for training in cell.victim.trainings)
        return {key: weights for key, weights in found if isinstance(weights, Weights)}

    def attacker_of(self, cell: Cell) -> Weights | None:
        found = self.settled.get(self._attackers[cell].key) if cell in self._attackers else None
        return found if isinstance(found, Weights) else None

    def obstacle(self, cell: Cell) -> Obstacle | None:
        if unmet := self._unmet(cell):
            return Obstacle("skipped", "; ".join(unmet.values()), tuple(unmet))
        settled = (self.settled.get(each.key) for each in self._keyed(cell))
        found = [each for each in settled if isinstance(each, Obstacle)]
        return Obstacle(found[0].status, "; ".join(each.reason for each in found)) if found else None

    @cached_property
    def _attackers(self) -> dict[Cell, AttackTraining]:
        return {
            cell: AttackTraining(cell.victim, cell.attack, cell.protocol, weights)
            for cell in self.cells
            if is_fitted(cell.attack) and not self._unmet(cell)
            if len(weights := self.weights_of(cell)) == len({each.key for each in cell.victim.trainings})
        }

    def _keyed(self, cell: Cell) -> list[Trainable]:
        return [*cell.victim.trainings, *([self._attackers[cell]] if cell in self._attackers else [])]

    def _unmet(self, cell: Cell) -> dict[str, str]:
        return cell.unmet or (self.question.unmet(cell) if self.question else {})


def _stored(trainings: Iterable[Trainable]) -> dict[str, Weights | Obstacle]:
    found: dict[str, Weights | Obstacle] = {}
    for training in trainings:
        try:
            if weights := training.find():
                found[training.key] = weights
        except DamagedFileError as error:
            found[training.key] = Obstacle("failed", str(error))
    return found
