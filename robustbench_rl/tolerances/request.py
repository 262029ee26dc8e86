"""From a request for a stress test to its report, as one graph of work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field

from robustbench_rl.board.ranking import breaking_points
from robustbench_rl.board.units import ended_early
from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.estimates import Estimate
from robustbench_rl.files import require_writable
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.jobs.runner import Runner
from robustbench_rl.progress import Reporter
from robustbench_rl.spec import grid, tracks
from robustbench_rl.spec.catalog import NOTHING, Catalog, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.grid import Checked, Choices, Grid
from robustbench_rl.spec.plan import Planner
from robustbench_rl.spec.reuse import StoredCells
from robustbench_rl.store.limits import ENOUGH_EPISODES, lowest_of, stake
from robustbench_rl.store.naming import spec_names
from robustbench_rl.store.schema import Result
from robustbench_rl.tolerances.axes import choose
from robustbench_rl.tolerances.findings import Example, Measurement, StressReport, Tolerance
from robustbench_rl.tolerances.measuring import Measurer
from robustbench_rl.tolerances.trials import SizeTrials


class StressRequest(Checked):
    fault: Choices = Field(default_factory=list)
    keep: float = Field(default=0.9, gt=0, lt=1)
    rerun: bool = False
    example: bool = False
    """Whether one failure is traced."""

    def fulfil(
        self, asked: Grid, stored: StoredCells, resources: Resources, reporter: Reporter
    ) -> tuple[StressReport, Example | None]:
        catalog = Catalog()
        victim = only(list(grid.victims(asked, catalog)), "task, agent and defense")
        task, chosen = victim.task.built, choose(self.fault, victim, asked.protocol, catalog)
        episodes, nothing = asked.episodes or task.episodes, only(catalog.attacks(NOTHING, task), "attack")
        cell = Cell(victim, nothing, asked.protocol, asked.seed, asked.episodes or min(episodes, ENOUGH_EPISODES))
        ladder = [
            replace(cell, attack=attack, episodes=episodes, rung=rung, optional=bool(rung) and not self.fault)
            for attack, rung in (tracks.named(chosen.adversary, task, catalog) if chosen.adversary else [])
        ]
        planner = Planner([cell, *(each for each in ladder if each.key != cell.key)])
        planner.check(may_train=resources.train, warn=reporter.warn)
        require_writable(folder := stored.store.folder)
        also = " and the breaking point" if chosen.adversary else ""
        reporter.note(f"Searching for {len(chosen.axes):,} tolerances{also}.")

        async def work() -> tuple[StressReport, Example | None]:
            runner = Runner(planner, stored, graph, resources, reporter, lambda _: None)
            clean = _usable(cell, await runner.node(cell))
            climbing, weights = graph.start(runner.results), (await runner.prepared(cell)).weights
            device = await runner.placement.of(victim, weights)
            trials = SizeTrials(graph, cell, clean, weights, device, folder, self.rerun)
            measurer = Measurer(runner, trials, catalog, self.keep, await trials.spreads(), advance)
            faults = grouped(chosen.axes, lambda axis: (axis.fault, axis.on)).values()
            nodes = [graph.start(partial(measurer.tolerances, axes)) for axes in faults]
            tolerances = [each for node in nodes for each in await node]
            report = self._report(clean, tolerances, [*(await climbing).values()], chosen.skipped)
            return report, await measurer.example() if self.example else None

        with (
            resources.graph(planner.plugins, reporter) as graph,
            reporter.bar("Tolerances", len(chosen.axes)) as advance,
        ):
            return graph.run(graph.start(work))

    def _report(
        self, clean: Result, tolerances: list[Tolerance], ladder: Sequence[Result], skipped: dict[str, str]
    ) -> StressReport:
        """`ladder` has the clean results too. The adversary's is the longest."""
        assert clean.mean is not None
        longest = max((each for each in ladder if each.threat.harmless and each.returns), key=lambda r: r.episodes)
        rungs = sorted((each for each in ladder if not each.threat.harmless), key=lambda each: each.threat.size)
        gaps = grouped((each for each in rungs if each.reason), lambda each: each.status)
        skips, failures = ({r.attack: r.reason or "" for r in gaps.get(each, [])[:1]} for each in ("skipped", "failed"))
        return StressReport(
            task=clean.task,
            agent=spec_names([clean], "agent")[clean.agent],
            defense=spec_names([clean], "defense")[clean.defense],
            clean=clean.mean,
            lowest=lowest_of(clean),
            keep=self.keep,
            episodes=clean.episodes,
            seed=clean.seed,
            tolerances=tolerances,
            breaking_point=next(iter(breaking_points(ladder)), None),
            ladder=[Measurement.of(each, each.threat.size, longest) for each in rungs if each.returns],
            skipped=skipped | skips,
            failed={each.name: each.note for each in tolerances if each.size is None} | failures,
            notes=[*self._warnings(clean)],
        )

    def _warnings(self, clean: Result) -> Iterator[str]:
        if share := ended_early([clean]):
            yield f"Even with no fault, {share:.0%} of the episodes end before their time."
        margin, at_stake = Estimate(clean.returns or []).margin, stake(clean.mean or 0, lowest_of(clean))
        if margin is None or margin > (1 - self.keep) * at_stake / 2:
            yield (
                f"With no fault, returns vary so much that {clean.episodes} episodes barely show a loss of "
                f"{1 - self.keep:.0%}, so the tolerances are rough. Give more episodes, or a lower share to keep."
            )


def _usable(cell: Cell, clean: Result | None) -> Result:
    assert clean
    if clean.mean is None:
        error = InputError if clean.status == "skipped" else ComponentError
        raise error(f"{cell.victim.label} has no clean score: {clean.reason}")
    if not stake(clean.mean, lowest_of(clean)):
        raise InputError(f"{cell.victim.label} has no return to lose: with no fault, it gets {clean.mean:.4g}")
    return clean
