"""What is known of an ensemble's members against one victim, what must still be played, and who has won.

The outcome is that of trying the members one by one, in order, however the bouts were really played.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from robustbench_rl.errors import Unsupported
from robustbench_rl.estimates import Estimate
from robustbench_rl.files import Record
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.store import limits
from robustbench_rl.store.card import MemberScore
from robustbench_rl.store.weights import Weights

FINALISTS = 3
CLEAN = ""  # in place of a candidate's name


@dataclass(frozen=True)
class Candidate:
    training: AttackTraining
    carried: Weights | None = None
    """The ensemble's weights at a smaller budget, if this is their winner."""

    @property
    def learned_at(self) -> float | None:
        return self.carried.card.target.eps if self.carried and self.carried.card.target else None

    @cached_property
    def name(self) -> str:
        return self.training.attack.spec + (f", as learned at {self.learned_at:g}" if self.carried else "")


class Bout(NamedTuple):
    """One candidate's validation episodes. Stage 1 is the final, between those that are level with the best."""

    name: str
    stage: int = 0


class Trial(BaseModel):
    stages: list[list[float]] = []
    """The victim's returns."""
    seconds: float = 0.0
    reason: str | None = None

    @property
    def returns(self) -> list[float]:
        return [value for stage in self.stages for value in stage]


class _Trials(Record):
    """What has been measured so far, by name, so that a killed run carries on."""

    format: int = 1
    trials: dict[str, Trial]


class ContestRecord:
    def __init__(self, training: AttackTraining, path: Path) -> None:
        """They are kept at `path`."""
        self._training, self._path = training, path
        self.trials = _Trials.read(path).trials if path.exists() else {}
        self.candidates = candidates(training)
        self._low = limits.lowest_return(training.task.built)

    def candidate(self, name: str) -> Candidate | None:
        return named(self.candidates, name)

    def wanted(self) -> list[Bout]:
        """The bouts that may still count, in order. The first does, and the others do unless the floor is reached."""
        names = [*([] if self._low is None else [CLEAN]), *(each.name for each in self._counting())]
        first = [Bout(name) for name in names if not self._played(Bout(name))]
        bouts = first or [Bout(each.name, 1) for each in self._finalists()]
        return [bout for bout in dict.fromkeys(bouts) if not self._played(bout)]

    def add(self, bout: Bout, played: Trial) -> str | None:
        """Return the news, if there is any."""
        old = self.trials.get(bout.name, Trial())
        whole = Trial(stages=old.stages + played.stages, seconds=old.seconds + played.seconds, reason=played.reason)
        self.update({bout.name: whole})
        if bout.name == CLEAN or bout.stage:
            return None
        place = 1 + [each.name for each in self.candidates].index(bout.name)
        outcome = played.reason or f"validation return {fmean(played.returns):.5g}"
        return f"  {place} of {len(self.candidates)}, {bout.name}: {outcome}"

    def update(self, trials: Mapping[str, Trial]) -> None:
        self.trials.update(trials)
        _Trials(trials=self.trials).write(self._path)

    def winner(self) -> Candidate:
        """Once no bout is wanted."""
        if not (ranked := self._ranked()):
            reasons = dict.fromkeys(str(self.trials[each.name].reason) for each in self.candidates)
            raise Unsupported(f"no member of {self._training.attack.plugin.name} suits it: {'; '.join(reasons)}")
        return min(self._finalists(), key=lambda each: fmean(self.trials[each.name].returns), default=ranked[0])

    def score(self, candidate: Candidate) -> MemberScore:
        counts = candidate in self._counting()
        trial = self.trials[candidate.name] if counts else Trial(reason="the victim was at the floor already")
        return MemberScore(
            attack=candidate.training.attack.spec,
            learned_at=candidate.learned_at,
            validation_return=fmean(trial.returns) if trial.returns else None,
            episodes=len(trial.returns),
            seconds=round(trial.seconds, 1),
            reason=trial.reason,
        )

    @property
    def seconds(self) -> float:
        names = {CLEAN, *(each.name for each in self._counting())}
        return sum(trial.seconds for name, trial in self.trials.items() if name in names)

    def _played(self, bout: Bout) -> bool:
        trial = self.trials.get(bout.name, Trial())
        return bool(trial.reason) or len(trial.stages) > bout.stage

    def _counting(self) -> list[Candidate]:
        """The candidates up to the first that is known to reach the floor."""
        floor = self._floor()
        for place, each in enumerate(self.candidates, 1):
            if (first := self._first(each.name)) is not None and first.mean <= floor:
                return self.candidates[:place]
        return self.candidates

    def _ranked(self) -> list[Candidate]:
        means = [(first.mean, each) for each in self._counting() if (first := self._first(each.name)) is not None]
        return [each for _, each in sorted(means, key=lambda pair: pair[0])]

    def _finalists(self) -> list[Candidate]:
        """None, if the first stage has settled it."""
        ranked = [(each, Estimate(self.trials[each.name].stages[0])) for each in self._ranked()]
        if not ranked or (best := ranked[0][1]).mean <= self._floor():
            return []
        level = [each for each, first in ranked if not first.minus(best).is_positive()][:FINALISTS]
        return level if len(level) > 1 else []

    def _first(self, name: str) -> Estimate | None:
        stages = self.trials.get(name, Trial()).stages
        return Estimate(stages[0]) if stages else None

    def _floor(self) -> float:
        if self._low is None or not (clean := self.trials.get(CLEAN, Trial()).returns):
            return -math.inf
        return limits.floor(fmean(clean), self._low)


def candidates(training: AttackTraining) -> list[Candidate]:
    return [*_carried(training), *map(Candidate, training.members)]


def named(among: list[Candidate], name: str) -> Candidate | None:
    return None if name == CLEAN else next(each for each in among if each.name == name)


def _carried(training: AttackTraining) -> Iterator[Candidate]:
    """The winner at a smaller budget: grown to this one, and as it was, so that more budget is never worse."""
    if not ((smaller := training.smaller) and smaller.card.winner):
        return
    old = training.sibling(smaller.card.winner)
    if old.attack.plugin.trainer and "eps" in old.attack.values:
        yield Candidate(training.sibling(old.attack.spec_with(eps=training.threat.eps)), smaller)
    if training.protocol == "strict":  # otherwise the victim would be told of the smaller budget
        yield Candidate(old, smaller)
