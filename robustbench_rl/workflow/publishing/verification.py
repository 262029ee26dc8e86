"""Running stored results again, and testing whether the two sets of returns agree."""

import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import LEVEL, Estimate, critical
from robustbench_rl.grouping import grouped
from robustbench_rl.progress import Reporter
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.schema import Result
from robustbench_rl.seeds import MAX_EPISODES
from robustbench_rl.workflow.execution.resources import Resources
from robustbench_rl.workflow.execution.runner import Runner
from robustbench_rl.workflow.planning.catalog import Catalog
from robustbench_rl.workflow.planning.cells import Cell
from robustbench_rl.workflow.planning.certifying import Question
from robustbench_rl.workflow.planning.grid import Checked
from robustbench_rl.workflow.planning.plan import Plan
from robustbench_rl.workflow.publishing.recorded import differences, recorded_cell, unsound

POWER = 0.8
NEGLIGIBLE = 0.005  # a gap under this share of the mean is put down to another machine's rounding


@dataclass(frozen=True, kw_only=True)
class Verdict:
    result: Result
    """As it is stored."""
    status: Literal["agrees", "disagrees", "unverified"]
    reason: str | None = None
    episodes: int | None = None
    """How many were compared."""
    stored_mean: float | None = None
    rerun_mean: float | None = None
    detectable: float | None = None
    """The smallest gap in mean return that the test would find four times in five."""


class Verification(Checked):
    sample: int | None = Field(default=None, ge=1)
    seed: int | None = None
    episodes: int | None = Field(default=None, ge=2, le=MAX_EPISODES)
    max_seconds: float | None = Field(default=None, gt=0)
    trust: bool = False

    def verify(self, results: Sequence[Result], resources: Resources, reporter: Reporter) -> list[Verdict]:
        chosen = [r for r in results if r.returns and r.seconds <= (self.max_seconds or math.inf)]
        if not chosen:
            raise InputError("there is no scored result to verify" + (" within that time" if self.max_seconds else ""))
        if self.sample and self.sample < len(chosen):
            chosen = random.Random(self.seed).sample(chosen, self.sample)
        verdicts: dict[int, Verdict] = {}
        cells: dict[int, Cell] = {}
        catalog = Catalog()
        for place, result in enumerate(chosen):
            if problem := unsound(result):
                verdicts[place] = Verdict(result=result, status="disagrees", reason=problem)
                continue
            try:
                cells[place] = self._cell(result, catalog, resources.train)
            except InputError as error:
                verdicts[place] = Verdict(result=result, status="unverified", reason=str(error))
        with tempfile.TemporaryDirectory() as folder:
            for question, places in grouped(cells, lambda place: _question(chosen[place])).items():
                plan = Plan.of(
                    [cells[p] for p in places], question and Question(band=question[0], confidence=question[1])
                )
                for place, fresh in zip(places, Runner(plan, Path(folder), resources, reporter).run(), strict=True):
                    verdicts[place] = _compare(chosen[place], fresh, LEVEL / len(cells))
        return [verdicts[place] for place in range(len(chosen))]

    def _cell(self, result: Result, catalog: Catalog, may_train: bool) -> Cell:
        cell = recorded_cell(result, catalog, trust=self.trust, episodes=self.episodes)
        if missing := not may_train and next(iter(Plan.of([cell]).missing), None):
            raise InputError(f"there are no weights for {missing.label}. Install them, or train them with --train")
        return cell


def _question(result: Result) -> tuple[Literal["order", "dkw", "clopper-pearson"], float] | None:
    return (result.band, result.confidence) if isinstance(result, Certificate) else None


def _compare(stored: Result, fresh: Result, level: float) -> Verdict:
    """A paired t-test: both start from the same states, and on one machine they are equal."""
    if not (stored.returns and fresh.returns):
        return Verdict(result=stored, status="unverified", reason=f"its rerun {fresh.status}: {fresh.reason}")
    if problem := differences(stored, fresh):
        return Verdict(result=stored, status="disagrees", reason=problem)
    old, new = Estimate(stored.returns[: fresh.episodes]), Estimate(fresh.returns)
    gap, freedom, floor = old.minus(new), fresh.episodes - 1, NEGLIGIBLE * abs(new.mean)
    if not freedom and abs(gap.mean) > floor:
        return Verdict(result=stored, status="unverified", reason="its one episode differs, and one cannot be tested")
    threshold = critical(freedom, level) * gap.error if freedom else 0
    blur = critical(freedom, 2 * (1 - POWER)) * gap.error if freedom else 0
    others = ["weights"] if _hashes(stored) != _hashes(fresh) else []
    others += ["files"] if stored.provenance.files != fresh.provenance.files else []
    return Verdict(
        result=stored,
        status="agrees" if abs(gap.mean) <= max(threshold, floor) else "disagrees",
        reason=f"the {' and '.join(others)} here are not those that it names" if others else None,
        episodes=fresh.episodes,
        stored_mean=old.mean,
        rerun_mean=new.mean,
        detectable=max(threshold, floor) + blur,
    )


def _hashes(result: Result) -> list[str]:
    return [used.sha256 for used in result.provenance.weights]
