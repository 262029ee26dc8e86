"""Running stored results again, and testing whether the two sets of returns agree."""

import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import LEVEL, Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.jobs.runner import Runner
from robustbench_rl.progress import Reporter
from robustbench_rl.publishing import agreement
from robustbench_rl.publishing.plausibility import implausible, out_of_bounds, usual
from robustbench_rl.publishing.recorded import differences, recorded_bounds, recorded_cell, unsound
from robustbench_rl.seeds import MAX_EPISODES
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.certifying import Question
from robustbench_rl.spec.grid import Checked
from robustbench_rl.spec.plan import Plan
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import Result

_NO_ARITHMETIC = frozenset({"robustbench-rl", "python"})


@dataclass(frozen=True, kw_only=True)
class Verdict:
    result: Result
    """As it is stored."""
    status: Literal["agrees", "disagrees", "unverified"]
    reason: str | None = None
    episodes: int | None = None
    """How many the means are over."""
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
        catalog = Catalog()
        if self.sample:  # a draw is not spent on what lives elsewhere and is not here
            here = [r for r in chosen if not r.provenance.elsewhere or self._is_here(r, catalog, resources.train)]
            chosen = here or chosen
        if self.sample and self.sample < len(chosen):
            chosen = random.Random(self.seed).sample(chosen, self.sample)
        verdicts: dict[int, Verdict] = {}
        cells: dict[int, Cell] = {}
        for place, result in enumerate(chosen):
            if problem := unsound(result):
                verdicts[place] = Verdict(result=result, status="disagrees", reason=problem)
                continue
            try:
                cells[place] = self._cell(result, catalog, resources.train)
            except InputError as error:
                verdicts[place] = Verdict(result=result, status="unverified", reason=str(error))
        by_task = grouped(results, lambda result: result.task)
        seen = {task: [value for each in members for value in usual(each)] for task, members in by_task.items()}
        with tempfile.TemporaryDirectory() as folder:
            for question, places in grouped(cells, lambda place: _question(chosen[place])).items():
                plan = Plan.of(
                    [cells[p] for p in places], question and Question(band=question[0], confidence=question[1])
                )
                for place, fresh in zip(places, Runner(plan, Path(folder), resources, reporter).run(), strict=True):
                    stored = chosen[place]
                    verdicts[place] = self._compare(stored, fresh, cells[place], seen[stored.task], LEVEL / len(cells))
        return [verdicts[place] for place in range(len(chosen))]

    def _is_here(self, result: Result, catalog: Catalog, may_train: bool) -> bool:
        try:
            return bool(self._cell(result, catalog, may_train))
        except InputError:
            return False

    def _cell(self, result: Result, catalog: Catalog, may_train: bool) -> Cell:
        cell = recorded_cell(result, catalog, trust=self.trust)
        if (missing := next(iter(Plan.of([cell]).missing), None)) and not may_train:
            raise InputError(f"there are no weights for {missing.label}. Install them, or train them with --train")
        if self.episodes:
            from robustbench_rl.publishing.jitter import batch_size

            size = batch_size(cell, result.provenance.device)
            return replace(cell, episodes=min(cell.episodes, size * math.ceil(self.episodes / size)))
        return cell

    def _compare(self, stored: Result, fresh: Result, cell: Cell, seen: list[float], level: float) -> Verdict:
        if not (stored.returns and fresh.returns):
            return Verdict(result=stored, status="unverified", reason=f"its rerun {fresh.status}: {fresh.reason}")
        if problem := differences(stored, fresh):
            return Verdict(result=stored, status="disagrees", reason=problem)
        old, new = (Estimate(each[: fresh.episodes][: self.episodes]) for each in (stored.returns, fresh.returns))
        gap, others = agreement.gap(old, new, level), _other_inputs(stored, fresh)
        problem = out_of_bounds(stored.returns, recorded_bounds(fresh))
        problem = problem or agreement.edited(stored.returns, fresh.returns, partial(_unexplained, cell, stored, fresh))
        problem = problem or implausible(stored, [*seen, *fresh.returns])
        if gap.problem and not problem and not old.freedom:
            return Verdict(result=stored, status="unverified", reason="one episode differs, and cannot be tested")
        notes = [problem := problem or gap.problem]
        if not problem and (count := len(agreement.changed(stored.returns, fresh.returns))):
            notes.append(f"{count:,} of {fresh.episodes:,} returns differ, as they may on another machine")
        if others:
            notes.append(f"the {' and '.join(others)} here are not those that it names")
        return Verdict(
            result=stored,
            status="disagrees" if problem else "agrees",
            reason="; ".join(filter(None, notes)) or None,
            episodes=len(new.values),
            stored_mean=old.mean,
            rerun_mean=new.mean,
            detectable=gap.detectable,
        )


def _question(result: Result) -> tuple[Literal["order", "dkw", "clopper-pearson"], float] | None:
    return (result.band, result.confidence) if isinstance(result, Certificate) else None


def _unexplained(cell: Cell, stored: Result, fresh: Result, equal: list[int], changed: list[int]) -> int | None:
    """A changed episode that another machine would not have changed."""
    from robustbench_rl.publishing.jitter import first_stable, rounds_alike

    if rounds_alike(cell, fresh, equal):
        return changed[0]

    def setting(result: Result) -> object:
        made = result.provenance
        return made.device, {name: v for name, v in made.versions.items() if name not in _NO_ARITHMETIC}

    # Other weights, libraries or devices can change more than rounding does, so with those no episode is sure.
    same = setting(stored) == setting(fresh) and not _other_inputs(stored, fresh)
    return first_stable(cell, fresh, changed) if same else None


def _other_inputs(stored: Result, fresh: Result) -> list[str]:
    others = ["weights"] if _hashes(stored) != _hashes(fresh) else []
    return others + (["files"] if stored.provenance.files != fresh.provenance.files else [])


def _hashes(result: Result) -> list[str]:
    made = result.provenance
    return [used.sha256 for used in made.weights] + ([made.attacker.sha256] if made.attacker else [])
