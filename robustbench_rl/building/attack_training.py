"""Training an attack against one frozen victim."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.building import build, cards
from robustbench_rl.building.arena import Arena
from robustbench_rl.errors import Unsupported
from robustbench_rl.kit import Attack, AttackTrainContext, Dataset, Learner, Stream, Trajectories
from robustbench_rl.plugin import Threat
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.store.limits import half, lowest_return
from robustbench_rl.store.weights import Weights
from robustbench_rl.training.checkpoint import History
from robustbench_rl.training.loop import fit


class Spent:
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

    def of(self, training: AttackTraining, threat: Threat) -> "AttackWorkshop":
        """For another attack on the same victim. It says nothing."""
        return replace(self, training=training, arena=replace(self.arena, threat=threat), reporter=Reporter(quiet=True))

    def make(self, checkpoint: Path, stem: Path, subject: Callable[[], Mapping[str, Any]]) -> Weights:
        learner, history, borrowed = self.train(checkpoint)
        by_return, schedule = learner.selection is None, self.training.schedule
        return cards.save_learned(
            stem, subject(), learner, schedule, history, by_return=by_return, lowest=by_return, borrowed=borrowed
        )

    def train(
        self, checkpoint: Path, start: Mapping[str, Tensor] | None = None
    ) -> tuple[Learner, History, dict[str, int]]:
        """The last value is what it used, besides updates. `start` is weights to train on from."""
        training, arena, spent = self.training, self.arena, Spent()
        learner, schedule, attack = self.learner(spent), training.schedule, training.attack.as_trained
        by_return = learner.selection is None
        if start:
            learner.model.load_state_dict(start)

        def score(tensors: dict[str, Tensor]) -> float | None:
            if by_return:
                return fmean(arena.validate(lambda: arena.armed(attack, tensors), schedule.validation_episodes)[0])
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
        return learner, history, {"env_steps": history.env_steps, **spent.teachers}

    def learner(self, spent: Spent | None = None) -> Learner:
        """A fresh one. This seeds torch's global generator."""
        training, arena, counts = self.training, self.arena, spent or Spent()
        assert training.attack.plugin.trainer

        def play(attack: Attack | None, episodes: int, horizon: int | None, stragglers: int) -> Trajectories:
            played = arena.practise(attack, episodes, horizon, stragglers)
            counts.env_steps += int(played.lengths.sum())
            return played

        @contextmanager
        def stream(attack: Attack | None, rows: int, horizon: int) -> Iterator[Stream]:
            with arena.stream(attack, rows, horizon) as opened:
                yield opened
            counts.env_steps += opened.steps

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
            _stream=stream,
            _broken=partial(half, lowest=lowest_return(training.task.built)),
            _load_attack=load_attack,
        )
        return build.learner(training.attack.plugin.trainer, context)
