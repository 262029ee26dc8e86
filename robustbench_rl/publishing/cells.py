"""A stored result's cell, rebuilt with today's components. No code that a spec names runs without trust."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from robustbench_rl.errors import InputError
from robustbench_rl.grouping import grouped
from robustbench_rl.jobs import runner
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.plugin import Task, Threat
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.certifying import Question
from robustbench_rl.spec.grid import Grid
from robustbench_rl.spec.packages import absent_plugins
from robustbench_rl.spec.plan import Planner
from robustbench_rl.spec.preview import for_cell
from robustbench_rl.spec.reuse import StoredCells
from robustbench_rl.store import weights as store
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import Result
from robustbench_rl.store.weights import Weights

C = TypeVar("C", bound=Component[Any])


class NamesCode(InputError):
    """A stored spec would import or run something."""


class Rebuilder:
    """Each method raises `InputError` where a result's specs cannot be built here."""

    def __init__(self, *, trust: bool) -> None:
        self._catalog, self._trust = Catalog(), trust
        self.unbuilt: dict[str, str] = {}
        """The tasks whose specs are sound, but which this machine could not build, each with the reason."""

    def task(self, result: Result) -> Task:
        """Resolving a spec builds nothing, so a task that names code is refused before that code is touched."""
        choice = self._cleared(only(self._catalog.tasks(result.task), "task"))
        try:
            return choice.built
        except InputError as error:
            self.unbuilt[result.task] = str(error)
            raise

    def threat(self, result: Result) -> Threat:
        return only(self._catalog.attacks(result.attack, self.task(result)), "attack").threat

    def blank(self, result: Result) -> Result:
        """What would be written for this cell today, but for its scores. It names the weights that are here."""
        cell = self._cell(result)
        return self._planner({cell: result}).plan(cell).blank()

    def trained_parts(self, result: Result) -> tuple[int, bool]:
        """How many sets of weights its victim has, and whether it has an attacker."""
        cell = self._cell(result)
        return len({each.key for each in cell.victim.trainings}), is_fitted(cell.attack)

    def trainings(self, result: Result) -> list[str]:
        """The commands that make the weights and the attacker which are not here."""
        cell = self._cell(result)
        attack = None if self.earlier_attacker(result) else cell.attack
        return [each.command for each in for_cell(cell.victim, attack, cell.protocol)]

    def earlier_attacker(self, result: Result) -> Weights | None:
        """The weights that it names, where an ensemble's search has been revised since it found them.

        Their winner is an attack in its own right, so the result can still be played again.
        """
        used, attack = result.provenance.attacker, self._cell(result).attack
        if not (used and attack.plugin.ensemble) or result.revisions.get("attack") not in range(attack.plugin.revision):
            return None
        here = (each for each in store.folders([*installed().zoos, store.cache()]) if each.name.endswith(used.key))
        return next((each for each in map(Weights.open, here) if each.sha256 == used.sha256), None)

    def rerun(
        self, results: Mapping[int, Result], episodes: int | None, resources: Resources, reporter: Reporter
    ) -> Iterator[tuple[int, Result]]:
        """New results, each under the key of the one that it repeats, from at most this many episodes."""
        with tempfile.TemporaryDirectory() as folder:
            for keys in grouped(results, lambda key: repr(_question(results[key]))).values():
                cells = [self._cell(results[key]) for key in keys]
                cells = [replace(cell, episodes=min(cell.episodes, episodes or cell.episodes)) for cell in cells]
                planner = self._planner({cell: results[key] for cell, key in zip(cells, keys, strict=True)})
                yield from zip(
                    keys,
                    runner.run(planner, StoredCells(Path(folder), reporter.warn), resources, reporter).values(),
                    strict=True,
                )

    def _planner(self, cells: Mapping[Cell, Result]) -> Planner:
        """The results must all ask one question."""
        attackers = {cell: found for cell, result in cells.items() if (found := self.earlier_attacker(result))}
        return Planner(cells, _question(next(iter(cells.values()))), attackers)

    def _cell(self, result: Result) -> Cell:
        if result.provenance.live:
            raise InputError("it was scored from a live object, which no spec can rebuild")
        Grid.of(seed=result.seed, episodes=result.episodes)
        for plugin in absent_plugins(result):
            raise InputError(
                f"the {plugin.kind} '{plugin.name}' is not installed. Read, and then install, {plugin.origin}"
            )
        task = self._cleared(only(self._catalog.tasks(result.task), "task"))
        victim = self._catalog.victim(task, result.agent, result.defense)
        attack = only(self._catalog.attacks(result.attack, task.built), "attack")
        cell = Cell(victim, attack, result.protocol, result.seed, result.episodes)
        for part in cell.parts:
            self._cleared(part)
        return cell

    def _cleared(self, part: C) -> C:
        if not self._trust and part.config.names_code():
            raise NamesCode(f"{part.spec} may name code to import or run. Read that code, then allow it with --trust")
        return part


def _question(result: Result) -> Question | None:
    return Question(band=result.band, confidence=result.confidence) if isinstance(result, Certificate) else None
