"""What each cell still needs, worked out before anything is loaded."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from robustbench_rl.errors import DamagedFileError
from robustbench_rl.plugin import BLIND
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.commands import repeating
from robustbench_rl.results.schema import MeasuredThreat, Provenance, Result, WeightsUsed
from robustbench_rl.version import versions
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.planning.catalog import Catalog
from robustbench_rl.workflow.planning.cells import Cell, TaskChoice, Training
from robustbench_rl.workflow.planning.certifying import Question
from robustbench_rl.workflow.planning.live import is_live


@dataclass
class Plan:
    cells: list[Cell]
    question: Question | None = None
    """Given where the cells are to be certified."""
    weights: dict[str, Weights] = field(default_factory=dict)
    """By training key, as are the next two."""
    missing: dict[str, Training] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why weights cannot be had."""

    def __post_init__(self) -> None:
        self._catalog = Catalog()
        self._versions = cache(versions)
        self._standard = cache(lambda task: [*self._standard_attacks(task)])
        for cell in self.cells:
            # Bad input, such as a file that does not fit, refuses the whole command before any work is done.
            _ = cell.files, self.question and self.question.about_cell(cell)
        trainings = {t.key: t for cell in self.cells if not self._unmet(cell) for t in cell.entry.trainings}
        for key, training in trainings.items():
            try:
                if found := training.find():
                    self.weights[key] = found
                else:
                    self.missing[key] = training
            except DamagedFileError as error:
                self.broken[key] = str(error)

    def weights_of(self, cell: Cell) -> dict[str, Weights]:
        return {t.key: self.weights[t.key] for t in cell.entry.trainings if t.key in self.weights}

    def obstacle(self, cell: Cell) -> Result | None:
        """The result of a cell that cannot be run."""
        if unmet := self._unmet(cell):
            return self.blank(cell).updated(status="skipped", reason="; ".join(unmet.values()), unmet=[*unmet])
        reasons = [self.broken[t.key] for t in cell.entry.trainings if t.key in self.broken]
        return self.blank(cell).updated(reason="; ".join(reasons)) if reasons else None

    def blank(self, cell: Cell) -> Result:
        """The cell's result without its outcome. That is enough to look for a stored one."""
        task = cell.entry.task.built
        cards = [(weights.card, weights.sha256) for weights in self.weights_of(cell).values()]
        result = Result(
            **cell.specs,
            configs=cell.by_role(lambda part: part.values),
            revisions=cell.by_role(lambda part: part.plugin.revision),
            **cell.settings,
            status="failed",
            reason="it has not been run",
            threat=MeasuredThreat(**dict(cell.threat)),
            provenance=Provenance(
                env_id=task.env_id,
                references=task.references,
                standard_attacks=self._standard(cell.entry.task),
                weights=[WeightsUsed.model_validate(dict(card) | {"sha256": sha256}) for card, sha256 in cards],
                files=cell.files,
                live=uuid.uuid4().hex if any(is_live(part.plugin) for part in cell.components) else None,
                citations=[*dict.fromkeys(part.plugin.citation for part in cell.components if part.plugin.citation)],
                blind=BLIND in cell.entry.agent.offers,
                versions=self._versions(task.libraries),
                device=None,
                command="",
                created=datetime.now(UTC).isoformat(timespec="seconds"),
            ),
        )
        if self.question:
            bounds = dict(self.question.about_cell(cell)) | {"kind": "certificate"}
            result = Certificate.model_validate(dict(result) | bounds)
        return result.updated(provenance=result.provenance.model_copy(update={"command": repeating(result)}))

    def _unmet(self, cell: Cell) -> dict[str, str]:
        return cell.unmet or (self.question.unmet(cell) if self.question else {})

    def _standard_attacks(self, task: TaskChoice) -> Iterable[str]:
        return (a.spec for text in task.built.standard_attacks for a in self._catalog.attacks(text, task.built))
