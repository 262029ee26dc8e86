"""Videos of scored cells. An episode is played again within its own batch, and drawn only if its return repeats."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustbench_rl import seeds
from robustbench_rl.building.session import Session
from robustbench_rl.errors import ComponentError
from robustbench_rl.files import atomic
from robustbench_rl.jobs import pool
from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.jobs.jobs import Job, JobResult, run_here
from robustbench_rl.jobs.placement import JOINED_SHARDS
from robustbench_rl.jobs.shard import Shard
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.rollout import Step
from robustbench_rl.spec.catalog import NOTHING, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.plan import Plan
from robustbench_rl.store import videos
from robustbench_rl.store.schema import Result
from robustbench_rl.video import camera, editing

ROUNDING = 1e-6


def require_drawable(cells: Iterable[Cell]) -> None:
    for task in dict.fromkeys(cell.victim.task for cell in cells if not cell.unmet):
        camera.require_drawable(task.built)


def film(cells: Sequence[Cell], results: Sequence[Result], out: Path, jobs: int, reporter: Reporter) -> None:
    """Write a video beside each scored result that has none. Where one cannot be made, say why."""
    scored = {cell: result for cell, result in zip(cells, results, strict=True) if result.status == "ok"}
    paths = {cell: videos.place(result, out) for cell, result in scored.items()}
    missing = [cell for cell in scored if not videos.shows(paths[cell], scored[cell])]
    for cell in (cell for cell in scored if cell not in missing):
        reporter.note(f"Video: {paths[cell]}")
    if not missing:
        return
    plan, session, workers = Plan.of(missing), Session(), min(jobs, len(missing))
    live = any(is_live(part.plugin) for cell in missing for part in cell.components)
    work = (FilmJob.of(cell, scored[cell], plan, session) for cell in missing)
    here = live or (workers == 1 and not always_in_workers.get())
    finished = run_here(work) if here else pool.run_in_workers(work, workers)
    with reporter.bar("Filming", len(missing)) as advance, closing(finished):
        for job, outcome in finished:
            cell = job.shards[-1].cell
            if outcome.status == "ok":
                with atomic(paths[cell]) as draft:
                    draft.write_bytes(outcome.files["video"])
                reporter.note(f"Video: {paths[cell]}")
            else:
                reporter.warn(f"{cell.label} has no video: {outcome.reason}.")
            advance(1)


@dataclass(frozen=True, kw_only=True)
class FilmJob(Job):
    shards: list[Shard]
    """The batch that holds the worst episode: unattacked, and then as it was scored, if that differs."""
    row: int
    seed: int
    scored: float
    description: str

    @classmethod
    def of(cls, cell: Cell, result: Result, plan: Plan, session: Session) -> "FilmJob":
        task, device, episode = cell.victim.task.built, result.provenance.device or "cpu", videos.worst_episode(result)
        joined = JOINED_SHARDS.get(device, 1)
        batch, row = divmod(episode, task.shard_size * joined)
        shard = Shard(
            session=session,
            device=device,
            cell=cell,
            index=batch * joined,
            weights=plan.weights_of(cell),
            attacker=plan.attacker_of(cell),
            dataset_std=result.threat.scale,
        )
        clean = replace(cell, attack=only(session.catalog.attacks(NOTHING, task), "attack"))
        return cls(
            session=session,
            device=device,
            shards=[shard] if cell.attack.spec == NOTHING else [replace(shard, cell=clean, attacker=None), shard],
            row=row,
            seed=seeds.reset_seed(cell.seed, episode),
            scored=min(result.returns or ()),
            description=videos.description(result),
        )

    def _perform(self) -> JobResult:
        actions, returns = zip(*map(self._replay, self.shards), strict=True)
        if not _same(returns[-1], self.scored):
            raise ComponentError(
                f"its worst episode scored {self.scored:.7g}, and returns {returns[-1]:.7g} when played again. If it "
                "was scored on another machine, add --rerun. If not, draw all randomness from the seeds that are given"
            )
        footage = camera.record(self.shards[-1].cell.victim.task.built, self.seed, actions)
        for shots, total in zip(footage.episodes, returns, strict=True):
            if not _same(shots[-1].total, total):
                raise ComponentError(
                    f"an episode that returns {total:.7g} returns {shots[-1].total:.7g} when it is drawn. The "
                    "environment that draws must play as the scored one does, and render must change nothing"
                )
        titles = ["No attack" if each.cell.attack.spec == NOTHING else each.cell.attack.spec for each in self.shards]
        return JobResult(files={"video": editing.side_by_side(footage, titles, self.description)})

    def _replay(self, shard: Shard) -> tuple[list[Any], float]:
        actions: list[Any] = []

        def watch(step: Step) -> None:
            actions.extend(step.action[step.rows == self.row])

        outcome = replace(shard, observer=watch).run()
        if outcome.status != "ok":
            raise ComponentError(f"it cannot be played again here, so add --rerun ({outcome.reason})")
        return actions, outcome.returns[self.row]


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=ROUNDING, abs_tol=ROUNDING)
