"""Training an attack, or choosing among an ensemble's, against one frozen victim."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.building import build, cards
from robustbench_rl.building.arena import Arena
from robustbench_rl.building.contest_record import Bout, ContestRecord, Trial, candidates, named
from robustbench_rl.building.ensemble import Contest
from robustbench_rl.errors import Unsupported
from robustbench_rl.kit import Attack, AttackTrainContext, Dataset, Learner, Trajectories
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.store.weights import Weights
from robustbench_rl.training.loop import fit


class _Spent:
    """What a learner has used through its context."""

    def __init__(self) -> None:
        self.env_steps = 0
        self.teachers: Counter[str] = Counter()

    def take_steps(self) -> int:
        steps, self.env_steps = self.env_steps, 0
        return steps


@dataclass(frozen=True, kw_only=True)
class AttackWorkshop:
    training: AttackTraining
    arena: Arena
    dataset: Dataset | None
    weights_of: Callable[[AttackTraining], Weights]
    """Finds or trains another attack's weights."""
    load_agent: Callable[[str | None, str], Any]
    reporter: Reporter

    def make(self, checkpoint: Path, stem: Path) -> Weights:
        training, arena = self.training, self.arena
        arena.audit()
        subject = partial(cards.about, training, self.dataset, arena.device)
        if training.ensemble:
            choice = Contest(training, arena, self.weights_of).choose(
                ContestRecord(training, checkpoint), self.reporter
            )
            return cards.save_chosen(stem, subject(), choice)
        spent = _Spent()
        learner, schedule, attack = self.learner(spent), training.schedule, training.attack.as_trained
        by_return = learner.selection is None

        def score(tensors: dict[str, Tensor]) -> float | None:
            if by_return:
                return fmean(arena.validate(lambda: arena.armed(attack, tensors), schedule.validation_episodes))
            with isolated(arena.device):
                return learner.validate(arena.armed(attack, tensors).attack)

        history = fit(
            learner,
            schedule,
            score,
            path=checkpoint,
            device=arena.device,
            reporter=self.reporter,
            lowest=by_return,
            played=spent.take_steps,
        )
        borrowed = {"env_steps": history.env_steps, **spent.teachers}
        return cards.save_learned(
            stem, subject(), learner, schedule, history, by_return=by_return, lowest=by_return, borrowed=borrowed
        )

    def play(self, bout: Bout) -> tuple[Trial, Weights | None]:
        """One bout of an ensemble's contest, and the weights of its member, if it has any of its own."""
        self.arena.audit()
        contest, candidate = (
            Contest(self.training, self.arena, self.weights_of),
            named(candidates(self.training), bout.name),
        )
        trial = contest.play(candidate, bout.stage)
        return trial, contest.weights(candidate) if candidate and not (candidate.carried or trial.reason) else None

    def learner(self, spent: _Spent | None = None) -> Learner:
        """A fresh one. This seeds torch's global generator."""
        training, arena, counts = self.training, self.arena, spent or _Spent()
        assert training.attack.plugin.trainer

        def play(attack: Attack | None, episodes: int, horizon: int | None, stragglers: int) -> Trajectories:
            played = arena.practise(attack, episodes, horizon, stragglers)
            counts.env_steps += int(played.lengths.sum())
            return played

        def load_attack(spec: str) -> Attack | None:
            other = training.sibling(spec)
            if reason := training.misfit(other):
                raise Unsupported(f"{training.attack.plugin.name} cannot use {other.attack.spec}: {reason}")
            for warning in training.undeclared([other.attack]):
                self.reporter.warn(warning)
            with isolated(arena.device):
                weights = self.weights_of(other) if is_fitted(other.attack) else None
                counts.teachers.update({f"teacher_{k}": v for k, v in weights.card.budget.items()} if weights else {})
                return arena.adversary(other.attack, weights).attack

        seed = training.schedule.seed
        torch.manual_seed(seeds.stream_seed("training", seed))
        context = AttackTrainContext(
            **vars(training.context),
            device=arena.device,
            seed=seed,
            victim=arena.victim,
            threat=arena.threat,
            sigma=arena.victim.sigma,
            _dataset=self.dataset,
            _load_agent=self.load_agent,
            _rollout=play,
            _load_attack=load_attack,
        )
        return build.learner(training.attack.plugin.trainer, context)
