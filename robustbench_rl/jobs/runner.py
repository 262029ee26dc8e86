"""From cells to results, as a graph: dataset, victim, attacker, batches, result. Each part is made once."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from robustbench_rl.errors import InputError, NewerFormatError
from robustbench_rl.files import require_writable
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.batches import BatchJob, ReplayJob, batch_size, tally
from robustbench_rl.jobs.graph import Graph, Node
from robustbench_rl.jobs.job import Done
from robustbench_rl.jobs.placement import Placement
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.jobs.searching import spread
from robustbench_rl.jobs.training import DatasetJob, TrainingJob
from robustbench_rl.printing.table import brief
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.datasets import to_collect
from robustbench_rl.spec.plan import Obstacle, Plan, Planner
from robustbench_rl.spec.reuse import StoredCells, other_conditions
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.store import weights as store
from robustbench_rl.store.limits import half, lowest_of
from robustbench_rl.store.schema import Result
from robustbench_rl.store.weights import Weights

# What goes first. Cheap cells give the first rows, and a ladder's rungs wait for each other, so they start early.
VICTIMS, CHEAP, RUNGS, ADAPTIVE, SEARCHES = range(5)
GROWTHS = (1.06, 1.15, 1.3)


def run(planner: Planner, stored: StoredCells, resources: Resources, reporter: Reporter) -> dict[Cell, Result]:
    """Each cell's result, in order, but for a ladder's rungs above the floor. Each is stored as it is finished.

    After them come the cells that confirm where a ladder's search broke its victim.
    """
    require_writable(stored.store.folder)
    total = sum(cell.episodes for cell in planner.cells)
    with resources.graph(planner.plugins, reporter) as graph, reporter.bar("Episodes", total) as advance:
        return graph.run(graph.start(Runner(planner, stored, graph, resources, reporter, advance).results))


class Runner:
    def __init__(
        self,
        planner: Planner,
        stored: StoredCells,
        graph: Graph,
        resources: Resources,
        reporter: Reporter,
        advance: Callable[[int], None],
    ) -> None:
        self._planner, self._stored, self._graph = planner, stored, graph
        self._reporter, self._advance, self._may_train = reporter, advance, resources.train
        batches = sum(-(-cell.episodes // batch_size(cell.victim.task.built, "cpu")) for cell in planner.cells)
        workers = 1 if planner.local else min(resources.jobs, batches)
        self.placement = Placement(graph, resources.device, reporter, workers)
        self._rows = {spec: row for row, spec in enumerate(grouped(planner.cells, lambda cell: cell.attack.spec))}
        self._reused: dict[Cell, Result] = {}
        self._played: Counter[Cell] = Counter()

    async def results(self) -> dict[Cell, Result]:
        nodes = {cell: self.node(cell) for cell in self._planner.cells}
        breaks = [self._graph.start(partial(self._confirmed_break, cell)) for cell in nodes if cell.rung == 1]
        found = {cell: result for cell, node in nodes.items() if (result := await node)}
        for node in breaks:
            found |= await node
        self._stored.store.relabel((result, cell.victim.labels) for cell, result in found.items())
        self._disclose(found)
        return found

    def node(self, cell: Cell) -> Node[Result | None]:
        async def counted() -> Result | None:
            result = await self._cell(cell)
            self._advance(cell.episodes - self._played[cell])  # however it ends, all of its episodes count
            return result

        return self._graph.start(counted, key=cell)

    async def _cell(self, cell: Cell) -> Result | None:
        if below := self._planner.below(cell):
            clean, last = [await self.node(each) for each in below]
            if self._planner.ends_ladder(clean, last):
                if last:
                    self._reporter.note(f"{below[1].label} is at the floor, so its higher budgets are not run.")
                return None
        plan = await self.prepared(cell)
        blank = plan.blank()
        stored = None if plan.obstacle else self._stored.scored(cell, blank)
        if stored and self._stored.serves(cell, stored):
            self._stored.clear_gaps(cell, blank)
            return self._reused.setdefault(cell, stored.labelled(stored.labels | cell.victim.labels))
        result = blank if plan.obstacle else await self._score(plan, blank, stored)
        return self._save(cell, result.labelled((stored or result).labels | cell.victim.labels), stored)

    async def _confirmed_break(self, rung: Cell) -> dict[Cell, Result]:
        """The cell at the budget where a ladder's search broke the victim, and larger ones until one confirms that."""
        attacker, unattacked = (await self.prepared(rung)).attacker, self._planner.clean(rung)
        eps, clean = attacker and attacker.card.breaking_point, unattacked and await self.node(unattacked)
        if not (eps and clean and clean.mean is not None):
            return {}
        found = {}
        for size in (eps, *(float(f"{eps * growth:.3g}") for growth in GROWTHS)):
            cell = self._planner.resized(rung, size)
            own = cell in self._planner.cells  # the others are not counted in the progress bar
            if result := await (self.node(cell) if own else self._cell(cell)):
                found[cell] = result
            if not result or result.mean is None or result.mean < half(clean.mean, lowest_of(clean)):
                break
        return found

    async def prepared(self, cell: Cell) -> Plan:
        """The cell's plan, once all of its weights exist or are known not to."""
        while not (plan := self._planner.plan(cell)).obstacle:
            if plan.needs_replay:
                replay = ReplayJob(victim=cell.victim, weights=plan.weights)
                done = await self._graph.job(replay, (VICTIMS,), key=("replay", cell.victim.key))
                self._planner.replays[cell.victim.key] = done.value or []
            elif plan.missing:
                for node in [self._weights(each, cell) for each in plan.missing]:
                    await node
            else:
                break
        return plan

    def _weights(self, training: Trainable, cell: Cell) -> Node[None]:
        async def settle() -> None:
            self._planner.settled[training.key] = await self._train(training, cell)

        return self._graph.start(settle, (SEARCHES if training.budget else VICTIMS,), key=training.key)

    async def _train(self, training: Trainable, cell: Cell) -> Weights | Obstacle:
        if not self._may_train:
            if cell.optional:
                return Obstacle("skipped", str(training.refusal()))
            raise training.refusal()
        require_writable(store.cache())
        if training.uses_dataset and not self._graph.remote and to_collect(training.task):
            await self.dataset(training.task)  # if this fails, so does the training
        attack = training if isinstance(training, AttackTraining) else None
        device = await (self.placement.of(attack.victim, attack.victim_weights) if attack else self.placement.best())
        if attack and attack.ensemble:
            done = await spread(self._graph, attack, device, self._reporter, SEARCHES)
        else:
            done = await TrainingJob(device=device, quiet=self._reporter.quiet, training=training)
        if done.refused:
            raise InputError(done.reason)
        if done.value:
            return Weights.receive(store.cache() / training.stem, done.value)
        if done.status == "skipped" and attack:  # it does not suit this victim
            return Obstacle("skipped", done.reason)
        return Obstacle("failed", f"training {training.label} failed: {done.reason}")

    def dataset(self, task: TaskChoice) -> Node[Done[list[Any]]]:
        job = DatasetJob(quiet=self._reporter.quiet, may_train=self._may_train, task=task, here=self._graph.remote)
        return self._graph.job(job, (VICTIMS,), key=("dataset", task))

    async def _score(self, plan: Plan, blank: Result, stored: Result | None) -> Result:
        cell, std = plan.cell, None
        if cell.threat.units == "std":
            if (dataset := await self.dataset(cell.victim.task)).refused:
                raise InputError(dataset.reason)
            if (std := dataset.value) is None:
                return plan.blank(Obstacle("failed", dataset.reason))
        device = await self.placement.of(cell.victim, plan.weights)
        size, trace = batch_size(cell.victim.task.built, device), self._stored.traces(cell, stored)
        batch = partial(
            BatchJob, device=device, cell=cell, weights=plan.weights, attacker=plan.attacker, dataset_std=std
        )
        episodes = [range(first, min(first + size, cell.episodes)) for first in range(0, cell.episodes, size)]
        priority, done = self._priority(cell), []
        nodes = [self._graph.job(batch(episodes=each, trace=trace and not each.start), priority) for each in episodes]
        for node, each in zip(nodes, episodes, strict=True):
            done.append(await node)
            self._played[cell] += len(each)
            self._advance(len(each) * (cell.attack.spec in self._rows))
            if done[-1].value is None:
                break
        for node in nodes[len(done) :]:
            self._graph.cancel(node)
        result = tally(blank, done)
        self._reporter.note(f"{cell.label}: {brief(result)}")
        return result

    def _priority(self, cell: Cell) -> tuple[int, ...]:
        """The slowest adaptive cells, those behind a filter, go first, so that none is left to run alone at the end."""
        row = self._rows.get(cell.attack.spec, 0)
        if cell.rung or not cell.threat.adaptive:
            return RUNGS if cell.rung else CHEAP, row
        return ADAPTIVE, not any(defense.plugin.factory for defense in cell.victim.defenses), row

    def _save(self, cell: Cell, result: Result, stored: Result | None) -> Result:
        if stored and result.status != "ok":
            self._reporter.warn(f"{cell.label} could not be scored again, so its stored result is kept.")
            return result
        try:
            self._stored.save(cell, result)
        except NewerFormatError as error:
            return self._planner.plan(cell).blank(Obstacle("failed", str(error)))
        return result

    def _disclose(self, found: dict[Cell, Result]) -> None:
        """Say what was reused, and which scores may not compare with the others."""
        reused, warn = self._reused, self._reporter.warn
        if reused:
            self._reporter.note(f"Reusing {len(reused)} stored of {len(found)} cells.")
        known = {cell: self.placement.known(cell.victim) for cell in reused}
        changes = Counter(other_conditions(result, known[cell]) for cell, result in reused.items())
        if len(devices := Counter(r.provenance.device for cell, r in reused.items() if not known[cell])) > 1:
            changes.update({f"scored with the device {name}": count for name, count in devices.items()})
        for conditions, count in changes.items():
            if conditions:
                warn(
                    f"{count} of {len(found)} cells are reused as they were {conditions}, so they may not compare with "
                    "other scores. Add --rerun to score them afresh."
                )
        for task in sorted({each.task for each in found.values() if "unseeded-environment" in each.flags}):
            warn(
                f"the environment of {task} does not repeat from its seed, so its cells are not paired and their "
                "returns will not repeat. Draw all its randomness from the seed that reset gets (self.np_random)."
            )
