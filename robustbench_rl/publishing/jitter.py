"""Playing a shard again with its observations a hair off, to see which episodes rounding could change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.building.session import Session
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.placement import JOINED_SHARDS
from robustbench_rl.jobs.shard import Shard
from robustbench_rl.plugin import Envs, Task
from robustbench_rl.seeds import stream_seed
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.plan import Plan
from robustbench_rl.store.schema import Result

Array = NDArray[Any]

JITTERS = (1e-6, -1e-6, 3e-6, -3e-6)  # about 10 and 30 times float32's rounding
SAME_ACTION = 1e-3


@dataclass
class Played:
    """One episode."""

    actions: list[Any] = field(default_factory=list)
    total: float = 0.0

    def follows(self, other: "Played") -> bool:
        alike = self.total == other.total and len(self.actions) == len(other.actions)
        return alike and np.allclose(self.actions, other.actions, rtol=0, atol=SAME_ACTION)


def batch_size(cell: Cell, device: str | None) -> int:
    """How many episodes are played together. A part of a batch may round differently from the whole."""
    return cell.victim.task.built.shard_size * JOINED_SHARDS.get(device or "cpu", 1)


def rounds_alike(cell: Cell, fresh: Result, equal: Sequence[int]) -> bool:
    """Whether these episodes, whose returns are those stored, show that this machine rounds as the first one did.

    They do if rounding reaches their digits, as it does through continuous actions and rewards. Discrete actions and
    coarse rewards hide it, and so does a reward that the actions never affected.
    """
    returns = fresh.returns or []
    fine = [i for i in equal if abs(returns[i] - round(returns[i], 4)) > 1e-9]
    if cell.victim.task.built.discrete or not fine:
        return False
    moved = play(cell, fresh, 0, JITTERS[0])
    return 2 * sum(moved[i].total != returns[i] for i in fine if i < len(moved)) >= len(moved) > 0


def first_stable(cell: Cell, fresh: Result, episodes: Sequence[int]) -> int | None:
    """The first of these episodes that keeps its actions and return under every jitter, and so on any machine."""
    size = batch_size(cell, fresh.provenance.device)
    for batch, members in grouped(episodes, lambda episode: episode // size).items():
        first = batch * size
        shard = first // cell.victim.task.built.shard_size
        plain = play(cell, fresh, shard, 0)
        if [each.total for each in plain] != (fresh.returns or [])[first : first + size]:
            return None  # the cell does not repeat even here
        for jitter in JITTERS:
            if members:
                moved = play(cell, fresh, shard, jitter)
                members = [i for i in members if moved and moved[i - first].follows(plain[i - first])]
        if members:
            return members[0]
    return None


def play(cell: Cell, fresh: Result, shard: int, jitter: float) -> list[Played]:
    """One shard of the cell that gave `fresh`, in this process. It is empty if it fails."""
    original, played = cell.victim.task, list[Played]()

    def make_envs(count: int) -> Envs:
        """The first batch is the one that is scored. The audit makes others afterwards."""
        return _Jittered(original.built, count, jitter, [] if played else played)

    class JitteredTask(TaskChoice):
        @cached_property
        def built(self) -> Task:
            return replace(original.built, make_envs=make_envs, make_device_envs=None)

    task = JitteredTask(original.plugin, original.config, original.task)
    plan = Plan.of([cell])
    outcome = Shard(
        session=Session(),
        device=fresh.provenance.device or "cpu",
        cell=replace(cell, victim=replace(cell.victim, task=task)),
        index=shard,
        weights=plan.weights_of(cell),
        attacker=plan.attacker_of(cell),
        dataset_std=fresh.threat.scale,
    ).run()
    return played if outcome.status == "ok" else []


class _Jittered:
    def __init__(self, task: Task, count: int, jitter: float, played: list[Played]) -> None:
        self._envs: Envs = task.make_envs(count)
        self._jitter, self._range, self._played = jitter, task.observation_range, played
        self._rng = np.random.default_rng(stream_seed("jitter", repr(abs(jitter))))  # opposite jitters mirror
        played[:] = [Played() for _ in range(count)]

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        return self._moved(self._envs.reset(slots, seeds), slots)

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        frames, rewards, terminated, truncated = self._envs.step(slots, actions)
        for slot, action, reward in zip(slots, actions.tolist(), rewards.tolist(), strict=True):
            self._played[slot].actions.append(action)
            self._played[slot].total += reward
        return self._moved(frames, slots), rewards, terminated, truncated

    def close(self) -> None:
        self._envs.close()

    def _moved(self, frames: Array, slots: Array) -> Array:
        if not self._jitter:
            return frames
        # Every slot draws, so that an episode's jitter does not depend on when the others end.
        noise = self._rng.standard_normal((len(self._played), *frames.shape[1:]))[slots]
        moved = frames + self._jitter * noise * (1 + np.abs(frames))
        return moved.clip(*self._range) if self._range else moved
