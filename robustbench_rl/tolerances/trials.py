"""The jobs that play validation episodes for a search, and the files that let it resume."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from robustbench_rl import seeds
from robustbench_rl.errors import ComponentError
from robustbench_rl.files import atomic, digest
from robustbench_rl.jobs.batches import BatchJob, Scores, batch_size
from robustbench_rl.jobs.graph import Graph, Node
from robustbench_rl.jobs.job import Done, Job
from robustbench_rl.jobs.runner import SEARCHES
from robustbench_rl.registry.component import Component
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.schema import Result
from robustbench_rl.store.weights import Weights
from robustbench_rl.version import __version__

PRACTICE_EPISODES = 32
FEWEST_EPISODES = 8  # in a scan, which plays half as many as the rest of a search
VECTOR_ROWS = 160  # real simulators in one batch, where frames are small
SPREAD_EPISODES = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepJob(Job[list[list[float]]]):
    """The returns under each attack, from the same starts."""

    victim: VictimSpec
    weights: Mapping[str, Weights]
    attacks: Sequence[AttackChoice]
    protocol: str
    episodes: int
    practice: bool

    @property
    def parts(self) -> list[Component[Any]]:
        return [*self.victim.parts, *self.attacks]

    def _perform(self) -> list[list[float]]:
        from robustbench_rl.building import build
        from robustbench_rl.building.arena import Arena
        from robustbench_rl.sim.rollout import rollout
        from robustbench_rl.sim.sweep import sweep

        device = build.find_device(self.device)
        victim = build.victim(self.victim, self.weights, device, keep=True)
        victim = replace(victim, task=victim.task.for_practice) if self.practice else victim
        adversaries = [
            Arena(victim=victim, threat=each.threat, protocol=self.protocol, device=device).adversary(each, None)
            for each in self.attacks
        ]
        adversaries = [replace(each, measured=False) for each in adversaries]  # the cells that are scored will be
        if len(adversaries) == 1:  # an attack that masks can be played in no other way
            return [
                rollout(
                    victim, *adversaries, seed=seeds.VALIDATION, shard=0, episodes=self.episodes, device=device
                ).returns
            ]
        outcomes = sweep(victim, adversaries, seed=seeds.VALIDATION, episodes=self.episodes, device=device)
        return [each.returns for each in outcomes]


@dataclass(frozen=True, kw_only=True, eq=False)
class SpreadJob(Job[list[list[float]]]):
    """The standard deviations of the observations' values in clean play, and then of the actions'."""

    victim: VictimSpec
    weights: Mapping[str, Weights]

    def _perform(self) -> list[list[float]]:
        import numpy as np

        from robustbench_rl.building import build
        from robustbench_rl.sim.rollout import Step, rollout

        device = build.find_device(self.device)
        sums: list[Any] = [0, 0]

        def add(step: Step) -> None:
            for i, values in enumerate((step.observation, step.action)):
                sums[i] += np.stack([(values.astype(float) ** power).sum(0).ravel() for power in range(3)])

        victim = build.victim(self.victim, self.weights, device, keep=True)
        rollout(victim, seed=seeds.VALIDATION, shard=0, episodes=SPREAD_EPISODES, device=device, observer=add)
        return [np.sqrt((squares / n - (total / n) ** 2).clip(0)).tolist() for n, total, squares in sums]


class Spreads(NamedTuple):
    observations: list[float]
    actions: list[float]


@dataclass(frozen=True)
class SizeTrials:
    graph: Graph
    clean: Cell
    result: Result
    """The clean cell's, whose identity stands for the victim and its task."""
    weights: Mapping[str, Weights]
    device: str
    folder: Path
    rerun: bool

    async def spreads(self) -> Spreads:
        done = await self._kept(SpreadJob(device=self.device, victim=self.clean.victim, weights=self.weights), [])
        if done.value is None:
            raise ComponentError(f"{self.clean.label} failed on validation seeds: {done.reason}")
        return Spreads(*done.value)

    def traced(self, cell: Cell) -> Node[Done[Scores]]:
        """The cell's first batch again, with its first episode's trace."""
        episodes = range(min(cell.episodes, batch_size(cell.victim.task.built, self.device)))
        job = BatchJob(device=self.device, cell=cell, episodes=episodes, weights=self.weights, trace=True)
        return self.graph.job(job)

    async def returns(
        self, attacks: Sequence[AttackChoice], *, practice: bool, brief: bool = False
    ) -> list[list[float] | str]:
        """For each attack, the victim's returns or why there are none."""
        task, episodes = self.clean.victim.task.built, self.clean.episodes
        rows = max(task.practice_width if practice else 0, VECTOR_ROWS * ("vector-observations" in task.offers))
        if practice and task.make_practice_envs:
            episodes = max(episodes, min(PRACTICE_EPISODES, task.practice_width))
        episodes = min(episodes, max(FEWEST_EPISODES, episodes // 2)) if brief else episodes
        job = SweepJob(
            device=self.device,
            victim=self.clean.victim,
            weights=self.weights,
            attacks=[],
            protocol=self.clean.protocol,
            episodes=episodes,
            practice=practice,
        )
        width = max(1, rows // episodes)
        return await self._in_batches(job, [attacks[first : first + width] for first in range(0, len(attacks), width)])

    async def _in_batches(self, job: SweepJob, batches: Sequence[Sequence[AttackChoice]]) -> list[list[float] | str]:
        """A batch that fails is played again one attack at a time, so that the others keep their scores."""

        async def played(attacks: Sequence[AttackChoice]) -> Sequence[list[float] | str]:
            about = [[each.spec, each.plugin.revision, fingerprint(each).hashes] for each in attacks]
            done = await self._kept(replace(job, attacks=attacks), [job.episodes, job.practice, about])
            if done.value is None and len(attacks) > 1:
                return await self._in_batches(job, [[each] for each in attacks])
            return done.value or [done.reason]

        nodes = [self.graph.start(partial(played, each)) for each in batches]
        return [found for node in nodes for found in await node]

    async def _kept(self, job: Job[list[list[float]]], about: list[Any]) -> Done[list[list[float]]]:
        """It waits behind the adversary's search, which is the longest piece of work."""
        path = self.folder / ".searches" / f"{digest([__version__, self.result.identity, about])}.trial"
        with suppress(OSError, ValueError):
            if not self.rerun:
                return Done(value=json.loads(path.read_bytes()))
        if (done := await self.graph.job(job, (SEARCHES + 1,), key=path)).value is not None:
            with atomic(path) as draft:
                draft.write_text(json.dumps(done.value))
        return done
