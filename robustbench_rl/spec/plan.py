"""What each cell still needs, worked out before anything is loaded."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from robustbench_rl.errors import DamagedFileError
from robustbench_rl.grouping import grouped
from robustbench_rl.plugin import BLIND
from robustbench_rl.registry.specs import without
from robustbench_rl.spec.attackers import AttackTraining, is_fitted, resized
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.certifying import Question
from robustbench_rl.spec.live import is_live, is_local
from robustbench_rl.spec.packages import outside_plugins
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.commands import repeating
from robustbench_rl.store.limits import at_floor
from robustbench_rl.store.lists import standard_attacks, track_lists
from robustbench_rl.store.schema import AttackerUsed, MeasuredThreat, Provenance, Result, WeightsUsed
from robustbench_rl.store.weights import Weights
from robustbench_rl.version import versions


@dataclass(frozen=True)
class Obstacle:
    """Why a cell cannot be run, or why weights cannot be had."""

    status: Literal["skipped", "failed"]
    reason: str
    unmet: tuple[str, ...] = ()


NOT_RUN = Obstacle("failed", "it has not been run")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One cell, with as much as is known of it."""

    cell: Cell
    question: Question | None
    """Given where the cell is to be certified."""
    weights: dict[str, Weights] = field(default_factory=dict)
    """The victim's, by training key."""
    attacker: Weights | None = None
    missing: list[Trainable] = field(default_factory=list)
    """What must be trained next. An attacker can be looked for only once its victim's weights exist."""
    obstacle: Obstacle | None = None
    replay: list[float] | None = None
    needs_replay: bool = False

    def blank(self, obstacle: Obstacle | None = None) -> Result:
        """The cell's result, without scores."""
        cell, task, obstacle = self.cell, self.cell.victim.task.built, obstacle or self.obstacle or NOT_RUN
        result = Result(
            **cell.specs | cell.settings,
            configs=cell.by_role(lambda part: part.values),
            revisions=cell.by_role(lambda part: part.plugin.revision),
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
                standard_attacks=standard_attacks(task),
                tracks=track_lists(task),
                weights=[WeightsUsed.model_validate(_used(each)) for each in self.weights.values()],
                attacker=AttackerUsed.model_validate(_used(self.attacker)) if self.attacker else None,
                files=cell.files,
                replay=self.replay,
                live=uuid.uuid4().hex if any(is_live(part.plugin) for part in cell.parts) else None,
                citations=[*dict.fromkeys(part.plugin.citation for part in cell.parts if part.plugin.citation)],
                blind=BLIND in cell.victim.agent.offers,
                versions=versions(task.libraries),
                device=None,
                command="",
                created=datetime.now(UTC).isoformat(timespec="seconds"),
            ),
        )
        if self.question:
            result = Certificate.model_validate(
                dict(result) | dict(self.question.about_cell(cell)) | {"kind": "certificate"}
            )
        return result.noting(command=repeating(result), plugins=outside_plugins(result))


class Planner:
    """The cells of one request, and what has been found or made for them so far."""

    def __init__(
        self, cells: Iterable[Cell], question: Question | None = None, attackers: Mapping[Cell, Weights] | None = None
    ) -> None:
        """`attackers` are for some cells to use in place of those that would be looked for."""
        self.cells, self._question, self._attackers = [*cells], question, attackers or {}
        self.settled: dict[str, Weights | Obstacle | None] = {}
        """By training key: the weights, or why there will be none, or None while they are missing."""
        self.replays: dict[Hashable, list[float]] = {}
        """By victim."""
        for cell in self.cells:
            # Bad input, such as a file that does not fit, refuses the whole command before any work is done.
            _ = cell.files, question and question.about_cell(cell)
        self.plugins = {part.plugin for cell in self.cells for part in cell.parts}
        self.local = any(is_local(part) for cell in self.cells for part in cell.parts)
        self._victims = grouped(self.cells, lambda cell: cell.victim.key)

    def check(self, *, may_train: bool, warn: Callable[[str], None]) -> None:
        """Refuse what cannot be done without training, and pass on the components' warnings."""
        for cell in self.cells if not may_train else ():
            for training in self.plan(cell).missing:
                if not (cell.rung and training.budget):  # a ladder may end before it
                    raise training.refusal()
        for warning in dict.fromkeys(text for cell in self.cells for text in cell.victim.warnings):
            warn(warning)

    def plan(self, cell: Cell) -> Plan:
        plan = Plan(cell=cell, question=self._question)
        if unmet := cell.unmet or (self._question.unmet(cell) if self._question else {}):
            return replace(plan, obstacle=Obstacle("skipped", "; ".join(unmet.values()), tuple(unmet)))
        weights, plan = self._look_for(cell.victim.trainings, plan)
        plan = replace(plan, weights=weights)
        if plan.missing or plan.obstacle:
            return plan
        replay = self.replays.get(cell.victim.key)
        plan = replace(plan, replay=replay, needs_replay=replay is None and cell.victim.runs_own_code)
        if not is_fitted(cell.attack):
            return plan
        training = AttackTraining(cell.victim, cell.attack, cell.protocol, weights, replay)
        if given := self._attackers.get(cell):
            return replace(plan, attacker=given.at(training.threat.size))
        found, plan = self._look_for([training.shared], plan)
        return replace(plan, attacker=next((each.at(training.threat.size) for each in found.values()), None))

    def _look_for(self, trainings: Iterable[Trainable], plan: Plan) -> tuple[dict[str, Weights], Plan]:
        wanted = {each.key: each for each in trainings}
        for key in wanted.keys() - self.settled.keys():
            try:
                self.settled[key] = wanted[key].find()
            except DamagedFileError as error:
                self.settled[key] = Obstacle("failed", str(error))
        found = {key: self.settled[key] for key in wanted}
        obstacles = [each for each in found.values() if isinstance(each, Obstacle)]
        return {key: each for key, each in found.items() if isinstance(each, Weights)}, replace(
            plan,
            missing=[wanted[key] for key, each in found.items() if each is None],
            obstacle=Obstacle(obstacles[0].status, "; ".join(each.reason for each in obstacles)) if obstacles else None,
        )

    def below(self, cell: Cell) -> tuple[Cell, Cell] | None:
        """For a ladder's second rung or a higher one: the clean cell, and the rung before."""
        if cell.rung < 2 or not (clean := self.clean(cell)):
            return None
        ladder = without(cell.attack.spec, "eps")
        before = (x for x in self._beside(cell) if x.rung == cell.rung - 1 and without(x.attack.spec, "eps") == ladder)
        return next(((clean, each) for each in before), None)

    def clean(self, cell: Cell) -> Cell | None:
        return next((each for each in self._beside(cell) if each.threat.harmless), None)

    def resized(self, rung: Cell, eps: float) -> Cell:
        """A rung's cell at any budget. It is one of the request's own, if that has it."""
        cell = replace(rung, attack=resized(rung.attack, eps), rung=0)
        return next((each for each in self._beside(rung) if each.key == cell.key), cell)

    def _beside(self, cell: Cell) -> list[Cell]:
        return [each for each in self._victims[cell.victim.key] if each.settings == cell.settings]

    @staticmethod
    def ends_ladder(clean: Result | None, last: Result | None) -> bool:
        """A victim that is at the floor is spared the rest. A rung that was spared has no result."""
        if last is None or clean is None or last.mean is None or clean.mean is None:
            return last is None
        return at_floor(last.mean, last, clean.mean)


def _used(weights: Weights) -> dict[str, Any]:
    return dict(weights.card) | {"sha256": weights.sha256}
