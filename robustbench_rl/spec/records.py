"""What a result says about its cell, apart from the scores."""

import uuid
from datetime import UTC, datetime
from functools import cache
from typing import Any

from robustbench_rl.plugin import BLIND
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.packages import outside_plugins
from robustbench_rl.spec.plan import Obstacle, Plan
from robustbench_rl.store.certificate import Bounds, Certificate
from robustbench_rl.store.commands import repeating
from robustbench_rl.store.lists import canonical, track_lists
from robustbench_rl.store.schema import AttackerUsed, MeasuredThreat, Provenance, Result, WeightsUsed
from robustbench_rl.store.weights import Weights
from robustbench_rl.version import versions

NOT_RUN = Obstacle("failed", "it has not been run")


class Records:
    """For the cells of one plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._versions = cache(versions)
        self._standard = cache(lambda task: canonical(task.standard_attacks, task))
        self._token = cache(lambda cell: uuid.uuid4().hex)

    def bounds(self, cell: Cell) -> Bounds | None:
        return self._plan.question.about_cell(cell) if self._plan.question else None

    def unscored(self, cell: Cell, obstacle: Obstacle = NOT_RUN) -> Result:
        """The result of a cell that has no scores."""
        task = cell.victim.task.built
        result = Result(
            **self._asked(cell),
            status=obstacle.status,
            reason=obstacle.reason,
            unmet=[*obstacle.unmet],
            threat=MeasuredThreat(**dict(cell.threat)),
            provenance=Provenance(
                env_id=task.env_id,
                family=task.family,
                horizon=task.horizon,
                references=task.references,
                min_return=task.min_return,
                max_return=task.max_return,
                standard_attacks=self._standard(task),
                tracks=track_lists(task),
                weights=[WeightsUsed.model_validate(_used(each)) for each in self._plan.weights_of(cell).values()],
                attacker=self._attacker(cell),
                files=cell.files,
                live=self._live(cell),
                citations=[*dict.fromkeys(part.plugin.citation for part in cell.components if part.plugin.citation)],
                blind=BLIND in cell.victim.agent.offers,
                versions=self._versions(task.libraries),
                device=None,
                command="",
                created=datetime.now(UTC).isoformat(timespec="seconds"),
            ),
        )
        if bounds := self.bounds(cell):
            result = Certificate.model_validate(dict(result) | dict(bounds) | {"kind": "certificate"})
        return result.noting(command=repeating(result), plugins=outside_plugins(result))

    def _asked(self, cell: Cell) -> dict[str, Any]:
        configs, revisions = cell.by_role(lambda part: part.values), cell.by_role(lambda part: part.plugin.revision)
        return cell.specs | cell.settings | {"configs": configs, "revisions": revisions}

    def _live(self, cell: Cell) -> str | None:
        return self._token(cell) if any(is_live(part.plugin) for part in cell.components) else None

    def _attacker(self, cell: Cell) -> AttackerUsed | None:
        weights = self._plan.attacker_of(cell)
        return AttackerUsed.model_validate(_used(weights)) if weights else None


def _used(weights: Weights) -> dict[str, Any]:
    return dict(weights.card) | {"sha256": weights.sha256}
