"""Choosing an ensemble's strongest member for one victim. Only validation seeds are played here."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from robustbench_rl.building.arena import Arena
from robustbench_rl.building.contest_record import Candidate, ContestRecord, Trial
from robustbench_rl.errors import ComponentError, InputError, Unsupported, describe
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.store.card import MemberScore
from robustbench_rl.store.weights import Weights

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
class Contest:
    """Members are tried in order. Those that are level with the best then play new episodes, to settle it."""

    training: AttackTraining
    arena: Arena
    weights_of: Callable[[AttackTraining], Weights]

    def choose(self, record: ContestRecord, reporter: Reporter) -> Choice:
        """This plays whatever the record lacks."""
        while wanted := record.wanted():
            bout = wanted[0]
            if news := record.add(bout, self.play(record.candidate(bout.name), bout.stage)):
                reporter.note(news)
        winner = record.winner()
        reporter.note(f"  The strongest is {winner.name}.")
        weights, members = self.weights(winner), [*map(record.score, record.candidates)]
        return Choice(record.score(winner), weights.tensors() if weights else {}, weights, members, record.seconds)

    def play(self, candidate: Candidate | None, stage: int) -> Trial:
        """One bout, which depends on no other. With no candidate, the victim is not attacked."""
        if candidate is None:
            return self._validate(None, None, stage)
        if reason := self.training.misfit(candidate.training):
            return Trial(reason=reason)
        try:
            weights = self.weights(candidate)
            trial = self._validate(candidate, weights.tensors() if weights else None, stage)
        except Unsupported as error:
            if stage:
                raise
            return Trial(reason=str(error))
        except InputError:
            raise
        except Exception as error:  # going on without it would give a flattering score
            raise ComponentError(f"its member {candidate.training.attack.spec} failed: {describe(error)}") from error
        trial.seconds += weights.card.seconds if weights and not (stage or candidate.carried) else 0
        return trial

    def weights(self, candidate: Candidate) -> Weights | None:
        if candidate.training.attack.plugin.trainer is None:
            return None
        return candidate.carried or self.weights_of(candidate.training)

    def _validate(self, candidate: Candidate | None, tensors: dict[str, Tensor] | None, stage: int) -> Trial:
        assert self.training.ensemble
        arena, start = self.arena, time.monotonic()
        episodes = self.training.ensemble.episodes * (FINAL_EPISODES if stage else 1)
        returns = arena.validate(
            lambda: arena.armed(candidate.training.attack, tensors) if candidate else None, episodes, stage
        )
        return Trial(stages=[returns], seconds=time.monotonic() - start)
