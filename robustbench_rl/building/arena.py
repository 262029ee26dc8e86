"""One victim within one threat: where attacks are trained, compared and scored."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.building import build
from robustbench_rl.building.setting import Setting
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Attack, Trajectories
from robustbench_rl.plugin import BuildContext
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import Step, rollout, smoothing_noise
from robustbench_rl.sim.stream import TrainingStream, streaming
from robustbench_rl.spec.attackers import resized
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.spec.siblings import beside
from robustbench_rl.store.weights import Weights

MAX_BATCH = 100_000
AUDIT_EPISODES, AUDIT_STEPS = 4, 17
VALIDATION_BATCH = 100  # episodes of vector observations that are validated at once, if the task's shards are smaller

_GROWN_RETURNS: dict[Hashable, float] = {}  # so that a cell's batches share one trial


class Arena(Setting):
    def adversary(self, choice: AttackChoice, weights: Weights | None) -> Adversary:
        """A new instance of an attack or, for an ensemble, of its winner."""
        if choice.chain:  # the weights are those of the link whose plugin the chain has
            given = ((link, weights if link.plugin is choice.plugin else None) for link in choice.chain)
            links = tuple(replace(self, threat=link.threat).adversary(link, own) for link, own in given)
            return replace(self.held(None, self.threat), links=links)
        weights = weights and weights.at(choice.own_threat.size)
        if weights and weights.card.winner:
            choice = self._winner(choice, weights)
        return self.armed(choice, weights.tensors() if weights else None)

    def _winner(self, choice: AttackChoice, search: Weights) -> AttackChoice:
        """Above the budget where it won, it grows only if that does more harm. A larger error can spoil its aim."""
        assert search.card.winner and choice.plugin.ensemble
        grown, stage = beside(choice, search.card.winner), search.card.stage_at(choice.own_threat.size)
        if not stage or grown.own_threat.size <= stage.eps or self.protocol != "strict":  # the victim is told the size
            return grown
        if (key := (search.card.key, search.sha256, grown.spec, self.device)) not in _GROWN_RETURNS:
            ensemble = choice.plugin.ensemble(BuildContext(task=self.victim.task, config=choice.as_trained.config))
            _GROWN_RETURNS[key] = fmean(
                self.validate(lambda: self.armed(grown, search.tensors()), ensemble.episodes)[0]
            )
        return grown if _GROWN_RETURNS[key] <= stage.validation_return else resized(grown, stage.eps)

    def armed(self, choice: AttackChoice, tensors: dict[str, Tensor] | None) -> Adversary:
        """The same, from an attack's own tensors. It is held to its own threat, which may be a smaller one."""
        threat = choice.threat
        if not threat.within(self.threat):
            raise ComponentError(f"{choice.spec} does not keep within the threat that it was to be used in")
        return self.held(build.attack(self.victim.task, choice, tensors, self.device), threat)

    def audit(self) -> None:
        """Refuse a victim that is not a function of its inputs, before any time is spent on attacking it."""
        rollout(
            self.victim,
            seed=seeds.VALIDATION,
            shard=0,
            episodes=AUDIT_EPISODES,
            device=self.device,
            horizon=AUDIT_STEPS,
            audit=Audit(self.victim),
        )

    def validate(self, adversary: Callable[[], Adversary | None], episodes: int) -> tuple[list[float], int]:
        """The victim's returns on validation seeds, in the practice environments, and the steps that they took."""
        task = self.victim.task.for_practice
        if "vector-observations" in task.offers:
            task = replace(task, shard_size=min(episodes, max(VALIDATION_BATCH, task.practice_width)))
        victim = replace(self.victim, task=task)
        outcomes = [
            rollout(victim, adversary(), seed=seeds.VALIDATION, shard=shard, episodes=count, device=self.device)
            for shard, count in shards(episodes, task.shard_size)
        ]
        return [value for each in outcomes for value in each.returns], sum(sum(each.lengths) for each in outcomes)

    def practise(self, attack: Attack | None, episodes: int, horizon: int | None, stragglers: int) -> Trajectories:
        """One batch on training seeds. Torch's global generator chooses them, so a checkpoint restores the choice."""
        _require_width(episodes)
        steps: list[Step] = []
        victim = replace(self.victim, task=replace(self.victim.task.for_practice, shard_size=episodes))
        shard = int(torch.randint(10**9 // episodes, ()))
        rollout(
            victim,
            self.held(attack, self.threat),
            seed=seeds.TRAINING,
            shard=shard,
            episodes=episodes,
            device=self.device,
            observer=lambda step: steps.append(replace(step, observation=_DROPPED, next_observation=_DROPPED)),
            horizon=horizon,
            stragglers=stragglers,
        )
        noise = partial(smoothing_noise, victim, seed=seeds.TRAINING, shard=shard, steps=len(steps), device=self.device)
        return Trajectories(**_columns(steps, episodes, self.device), _noise=noise)

    def stream(self, attack: Attack | None, rows: int, horizon: int) -> AbstractContextManager[TrainingStream]:
        _require_width(rows)
        return streaming(
            self.victim, replace(self.held(attack, self.threat), measured=False), rows, horizon, self.device
        )


def _require_width(episodes: int) -> None:
    if not 1 <= episodes <= MAX_BATCH:
        raise ComponentError(f"a rollout has 1 to {MAX_BATCH:,} episodes, not {episodes:,}")


_DROPPED = np.empty(0)


def shards(episodes: int, size: int) -> Iterator[tuple[int, int]]:
    """Each shard's number, and how many episodes it has."""
    return ((shard, min(size, episodes - first)) for shard, first in enumerate(range(0, episodes, size)))


def _columns(steps: list[Step], episodes: int, device: torch.device) -> dict[str, Tensor]:
    first = steps[0].action
    rewards = np.zeros((len(steps), episodes), np.float32)
    actions = np.zeros((len(steps), episodes, *first.shape[1:]), first.dtype)
    lengths, terminated = np.zeros(episodes, np.int64), np.zeros(episodes, bool)
    for time, step in enumerate(steps):
        rewards[time, step.rows], actions[time, step.rows] = step.reward, step.action
        lengths[step.rows], terminated[step.rows] = time + 1, step.terminated
    arrays = {"rewards": rewards, "actions": actions, "lengths": lengths, "terminated": terminated}
    return {name: torch.from_numpy(value).to(device) for name, value in arrays.items()}
