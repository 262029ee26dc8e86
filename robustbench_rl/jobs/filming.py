"""Videos of scored cells. An episode is played again within its own batch, and drawn only if its return repeats."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustbench_rl import seeds
from robustbench_rl.errors import ComponentError
from robustbench_rl.files import atomic
from robustbench_rl.jobs.batches import BatchJob, batch_size
from robustbench_rl.jobs.job import Job
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.rollout import Step
from robustbench_rl.spec.catalog import NOTHING, Catalog, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.plan import Plan, Planner
from robustbench_rl.store import videos
from robustbench_rl.store.schema import Result
from robustbench_rl.video import camera, editing

ROUNDING = 1e-6


def require_drawable(cells: Iterable[Cell]) -> None:
    for task in dict.fromkeys(cell.victim.task for cell in cells if not cell.unmet):
        camera.require_drawable(task.built)


def film(planner: Planner, results: Mapping[Cell, Result], out: Path, jobs: int, reporter: Reporter) -> None:
    """Write a video beside each scored result that has none. Where one cannot be made, say why."""
    paths = {cell: videos.place(result, out) for cell, result in results.items() if result.status == "ok"}
    with Resources.of(jobs=jobs).graph((), reporter) as graph:
        missing = (cell for cell, path in paths.items() if not videos.shows(path, results[cell]))
        nodes = {cell: graph.job(FilmJob.of(planner.plan(cell), results[cell])) for cell in missing}
        for cell, path in paths.items():
            if cell in nodes and (done := graph.run(nodes[cell])).value is None:
                reporter.warn(f"{cell.label} has no video: {done.reason}.")
                continue
            if cell in nodes and done.value:
                with atomic(path) as draft:
                    draft.write_bytes(done.value)
            reporter.note(f"Video: {path}")


@dataclass(frozen=True, kw_only=True, eq=False)
class FilmJob(Job[bytes]):
    cell: Cell
    batches: list[BatchJob]
    """The one that holds the worst episode: unattacked, and then as it was scored, if that differs."""
    row: int
    seed: int
    scored: float
    description: str

    @classmethod
    def of(cls, plan: Plan, result: Result) -> "FilmJob":
        cell, device, episode = plan.cell, result.provenance.device or "cpu", videos.worst_episode(result)
        size = batch_size(task := cell.victim.task.built, device)
        first = episode - episode % size
        batch = BatchJob(
            device=device,
            cell=cell,
            episodes=range(first, min(first + size, cell.episodes)),
            weights=plan.weights,
            attacker=plan.attacker,
            dataset_std=result.threat.scale,
        )
        clean = replace(cell, attack=only(Catalog().attacks(NOTHING, task), "attack"))
        return cls(
            device=device,
            cell=cell,
            batches=[batch] if cell.attack.spec == NOTHING else [replace(batch, cell=clean, attacker=None), batch],
            row=episode - first,
            seed=seeds.reset_seed(cell.seed, episode),
            scored=min(result.returns or ()),
            description=videos.description(result),
        )

    def _perform(self) -> bytes:
        actions, physics, returns = zip(*map(self._replay, self.batches), strict=True)
        if not _same(returns[-1], self.scored):
            raise ComponentError(
                f"its worst episode scored {self.scored:.7g}, and returns {returns[-1]:.7g} when played again. If it "
                "was scored on another machine, add --rerun. If not, draw all randomness from the seeds that are given"
            )
        footage = camera.record(self.cell.victim.task.built, self.seed, actions, physics)
        for shots, total in zip(footage.episodes, returns, strict=True):
            if not _same(shots[-1].total, total):
                raise ComponentError(
                    f"an episode that returns {total:.7g} returns {shots[-1].total:.7g} when it is drawn. The "
                    "environment that draws must play as the scored one does, and render must change nothing"
                )
        titles = ["No attack" if each.cell.attack.spec == NOTHING else each.cell.attack.spec for each in self.batches]
        return editing.side_by_side(footage, titles, self.description)

    def _replay(self, batch: BatchJob) -> tuple[list[Any], list[Any], float]:
        actions, physics = list[Any](), list[Any]()

        def watch(step: Step) -> None:
            actions.extend(step.action[step.rows == self.row])
            physics.extend(() if step.physics is None else step.physics[step.rows == self.row])

        if (done := replace(batch, observer=watch).run()).value is None:
            raise ComponentError(f"it cannot be played again here, so add --rerun ({done.reason})")
        return actions, physics, done.value.returns[self.row]


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=ROUNDING, abs_tol=ROUNDING)
