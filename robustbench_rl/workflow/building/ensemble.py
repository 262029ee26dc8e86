"""Choosing an ensemble's strongest member for one victim. Only validation seeds are played here."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel
from torch import Tensor

from robustbench_rl.errors import ComponentError, InputError, Unsupported, describe
from robustbench_rl.estimates import Estimate
from robustbench_rl.files import Record
from robustbench_rl.progress import Reporter
from robustbench_rl.results import limits
from robustbench_rl.weights.card import MemberScore
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.building.arena import Arena
from robustbench_rl.workflow.planning.attackers import AttackTraining

FINALISTS = 3
FINAL_EPISODES = 2  # times those of the first stage


@dataclass(frozen=True)
class Choice:
    winner: MemberScore
    tensors: dict[str, Tensor]
    weights: Weights | None
    """Where the tensors came from."""
    members: list[MemberScore]
    seconds: float


@dataclass(frozen=True)
class _Candidate:
    training: AttackTraining
    carried: Weights | None = None
    """The ensemble's weights at a smaller budget, if this is their winner."""

    @property
    def learned_at(self) -> float | None:
        return self.carried.card.target.eps if self.carried and self.carried.card.target else None

    @property
    def name(self) -> str:
        return self.training.attack.spec + (f", as learned at {self.learned_at:g}" if self.carried else "")


class _Trial(BaseModel):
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
    trials: dict[str, _Trial]


class Contest:
    """Members are tried in order. Those that are level with the best then play new episodes, to settle it."""

    def __init__(
        self,
        training: AttackTraining,
        arena: Arena,
        weights_of: Callable[[AttackTraining], Weights],
        path: Path,
        reporter: Reporter,
    ) -> None:
        assert training.ensemble
        self._training, self._episodes = training, training.ensemble.episodes
        self._arena, self._weights_of, self._path, self._reporter = arena, weights_of, path, reporter
        self._trials = _Trials.read(path).trials if path.exists() else {}

    def choose(self) -> Choice:
        candidates, floor = [*self._carried(), *map(_Candidate, self._training.members)], self._floor()
        tried: list[_Candidate] = []
        for place, candidate in enumerate(candidates, 1):
            trial = self._trials.setdefault(candidate.name, _Trial())
            if any(self._first(each).mean <= floor for each in tried):
                trial.reason = "the victim was at the floor already"
                continue
            self._play(candidate, stage=0)
            outcome = trial.reason or f"validation return {fmean(trial.stages[0]):.5g}"
            self._reporter.note(f"  {place} of {len(candidates)}, {candidate.name}: {outcome}")
            tried += [] if trial.reason else [candidate]
        if not tried:
            reasons = dict.fromkeys(trial.reason for trial in self._trials.values() if trial.reason)
            raise Unsupported(f"no member of {self._training.attack.plugin.name} suits it: {'; '.join(reasons)}")
        winner = self._final(sorted(tried, key=lambda each: self._first(each).mean), floor)
        self._reporter.note(f"  The strongest is {winner.name}.")
        weights = self._weights(winner)
        seconds = sum(trial.seconds for trial in self._trials.values())
        members = [*map(self._score, candidates)]
        return Choice(self._score(winner), weights.tensors() if weights else {}, weights, members, seconds)

    def _final(self, ranked: list[_Candidate], floor: float) -> _Candidate:
        best = self._first(ranked[0])
        level = [each for each in ranked if not self._first(each).minus(best).is_positive()][:FINALISTS]
        if len(level) == 1 or best.mean <= floor:
            return ranked[0]
        for candidate in level:
            self._play(candidate, stage=1)
        return min(level, key=lambda each: fmean(self._trials[each.name].returns))

    def _carried(self) -> Iterator[_Candidate]:
        """The winner at a smaller budget: grown to this one, and as it was, so that more budget is never worse."""
        smaller, training = self._training.smaller, self._training
        if not (smaller and smaller.card.winner):
            return
        old = training.sibling(smaller.card.winner)
        if old.attack.plugin.trainer and "eps" in old.attack.values:
            yield _Candidate(training.sibling(old.attack.spec_with(eps=training.threat.eps)), smaller)
        if training.protocol == "strict":  # otherwise the victim would be told of the smaller budget
            yield _Candidate(old, smaller)

    def _floor(self) -> float:
        task = self._arena.victim.task
        low = task.references.low if task.references else task.min_return
        if low is None:
            return -math.inf
        clean = self._trials.setdefault("", _Trial())
        if not clean.stages:
            start = time.monotonic()
            clean.stages.append(self._arena.validate(lambda: None, self._episodes))
            clean.seconds = time.monotonic() - start
        return limits.floor(fmean(clean.returns), low)

    def _play(self, candidate: _Candidate, stage: int) -> None:
        trial, attack = self._trials[candidate.name], candidate.training.attack
        trial.reason = trial.reason or self._training.misfit(candidate.training)
        if trial.reason or len(trial.stages) > stage:
            return
        try:
            weights = self._weights(candidate)
            tensors, start = weights.tensors() if weights else None, time.monotonic()
            episodes = self._episodes * (FINAL_EPISODES if stage else 1)
            trial.stages.append(self._arena.validate(lambda: self._arena.armed(attack, tensors), episodes, stage))
            trained = weights.card.seconds if weights and not (stage or candidate.carried) else 0
            trial.seconds += trained + time.monotonic() - start
        except Unsupported as error:
            if stage:
                raise
            trial.reason = str(error)
        except InputError:
            raise
        except Exception as error:  # going on without it would give a flattering score
            raise ComponentError(f"its member {attack.spec} failed: {describe(error)}") from error
        _Trials(trials=self._trials).write(self._path)

    def _weights(self, candidate: _Candidate) -> Weights | None:
        if candidate.training.attack.plugin.trainer is None:
            return None
        return candidate.carried or self._weights_of(candidate.training)

    def _first(self, candidate: _Candidate) -> Estimate:
        return Estimate(self._trials[candidate.name].stages[0])

    def _score(self, candidate: _Candidate) -> MemberScore:
        trial = self._trials[candidate.name]
        return MemberScore(
            attack=candidate.training.attack.spec,
            learned_at=candidate.learned_at,
            validation_return=fmean(trial.returns) if trial.returns else None,
            episodes=len(trial.returns),
            seconds=round(trial.seconds, 1),
            reason=trial.reason,
        )
