"""Running stored results again, and testing whether the two sets of returns agree."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from pydantic import Field

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import LEVEL, Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.progress import Reporter
from robustbench_rl.publishing import agreement, claims
from robustbench_rl.publishing.cells import Rebuilder
from robustbench_rl.publishing.plausibility import implausible, out_of_bounds, usual
from robustbench_rl.seeds import MAX_EPISODES
from robustbench_rl.spec.grid import Checked
from robustbench_rl.store.schema import Result

OTHER_WEIGHTS = "the weights here are not those that it names"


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
        rebuilder = Rebuilder(trust=self.trust)
        if self.sample:  # a draw is not spent on what cannot be run here
            drawn = random.Random(self.seed).sample(chosen, len(chosen))
            usable = (each for each in drawn if _is_worth_a_draw(each, rebuilder, resources.train))
            chosen = [*islice(usable, self.sample)] or drawn[: self.sample]
        verdicts: dict[int, Verdict] = {}
        for place, result in enumerate(chosen):
            if problem := claims.unsound(result):
                verdicts[place] = Verdict(result=result, status="disagrees", reason=problem)
            elif reason := _obstacle(result, rebuilder, resources.train):
                verdicts[place] = Verdict(result=result, status="unverified", reason=reason)
        by_task = grouped(results, lambda result: result.task)
        seen = {task: [value for each in members for value in usual(each)] for task, members in by_task.items()}
        waiting = {place: result for place, result in enumerate(chosen) if place not in verdicts}
        for place, fresh in rebuilder.rerun(waiting, self.episodes, resources, reporter):
            stored = waiting[place]
            discrete = rebuilder.task(stored).discrete
            verdicts[place] = _compare(stored, fresh, discrete, seen[stored.task], LEVEL / len(waiting))
        return [verdicts[place] for place in range(len(chosen))]


def _obstacle(result: Result, rebuilder: Rebuilder, may_train: bool) -> str | None:
    """Why it cannot be run again here."""
    try:
        if not result.provenance.live:
            if revised := claims.false_revision(result) or claims.superseded(result, but="attack"):
                return revised
            if (revised := claims.superseded(result)) and not rebuilder.earlier_attacker(result):
                return revised
        commands = rebuilder.trainings(result)
    except InputError as error:
        return str(error)
    if commands and not may_train:
        return f"its weights are not here. Install them, add --train, or train them with: {' && '.join(commands)}"
    return None


def _is_worth_a_draw(result: Result, rebuilder: Rebuilder, may_train: bool) -> bool:
    if claims.unsound(result):
        return True
    return not _obstacle(result, rebuilder, may_train) and not claims.has_other_weights(result, rebuilder.blank(result))


def _compare(stored: Result, fresh: Result, discrete: bool, seen: list[float], level: float) -> Verdict:
    if not (stored.returns and fresh.returns):
        return Verdict(result=stored, status="unverified", reason=f"its rerun {fresh.status}: {fresh.reason}")
    if problem := claims.differences(stored, fresh):
        return Verdict(result=stored, status="disagrees", reason=problem)
    old, new = Estimate(stored.returns[: fresh.episodes]), Estimate(fresh.returns)
    gap, alike = agreement.gap(old, new, level), _same_arithmetic(stored, fresh)
    retrained = claims.has_other_weights(stored, fresh)
    problem = out_of_bounds(stored.returns, claims.recorded_bounds(fresh))
    problem = problem or (agreement.edited(old.values, new.values) if alike and not discrete else None)
    problem = problem or implausible(stored, [*seen, *fresh.returns])
    if gap.problem and not problem:
        if retrained:  # two trainings differ by more than their episodes do
            return Verdict(result=stored, status="unverified", reason=f"{gap.problem}, but {OTHER_WEIGHTS}")
        if not old.freedom or (not alike and len({*old.values}) == len({*new.values}) == 1):
            reason = "it has only one distinct episode, which differs and cannot be tested"
            return Verdict(result=stored, status="unverified", reason=reason)
    notes = [problem := problem or gap.problem]
    if not problem and (count := len(agreement.changed(old.values, new.values))):
        notes.append(f"{count:,} of {fresh.episodes:,} returns differ, as they may on another machine or release")
    notes += [OTHER_WEIGHTS] * retrained
    notes += ["the files here are not those that it names"] * (stored.provenance.files != fresh.provenance.files)
    return Verdict(
        result=stored,
        status="disagrees" if problem else "agrees",
        reason="; ".join(filter(None, notes)) or None,
        episodes=fresh.episodes,
        stored_mean=old.mean,
        rerun_mean=new.mean,
        detectable=gap.detectable,
    )


def _same_arithmetic(stored: Result, fresh: Result) -> bool:
    """Another release, library, device or width of batch may round some episodes differently, and leave the rest."""

    def conditions(result: Result) -> object:
        made = result.provenance
        return result.old_name, result.episodes, result.inputs, made.device, made.versions | {"python": ""}

    return conditions(stored) == conditions(fresh)
