"""Taking a stored result at its word no further than is safe: its cell, and checks on what it claims."""

import math
from typing import Any, TypeVar

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import Estimate
from robustbench_rl.registry.component import Component
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.schema import Result
from robustbench_rl.workflow.planning.catalog import Catalog, only
from robustbench_rl.workflow.planning.cells import Cell
from robustbench_rl.workflow.planning.choices import TaskChoice
from robustbench_rl.workflow.planning.grid import Grid

C = TypeVar("C", bound=Component[Any])

ROUNDING = 1e-4  # more than float32 can add to a perturbation of an observation under 800


class NamesCode(InputError):
    """A stored spec would import or run something."""


def recorded_task(result: Result, catalog: Catalog, *, trust: bool) -> TaskChoice:
    """Resolving a spec builds nothing, so a task that names code is refused before that code is touched."""
    return _cleared(only(catalog.tasks(result.task), "task"), trust)


def recorded_cell(result: Result, catalog: Catalog, *, trust: bool, episodes: int | None = None) -> Cell:
    if result.provenance.live:
        raise InputError("it was scored from a live object, which no spec can rebuild")
    Grid.of(seed=result.seed, episodes=result.episodes)
    task = recorded_task(result, catalog, trust=trust)
    victim = catalog.victim(task, result.agent, result.defense)
    attack = only(catalog.attacks(result.attack, task.built), "attack")
    cell = Cell(victim, attack, result.protocol, result.seed, min(result.episodes, episodes or result.episodes))
    for part in cell.components:
        _cleared(part, trust)
    if (revisions := cell.by_role(lambda part: part.plugin.revision)) != result.revisions:
        raise InputError(f"it is from the revisions {result.revisions}, and those installed are {revisions}")
    return cell


def _cleared(part: C, trust: bool) -> C:
    if not trust and part.config.names_code():
        raise NamesCode(f"{part.spec} may name code to import or run. Read that code, then allow it with --trust")
    return part


def unsound(result: Result) -> str | None:
    """What is wrong with a scored result, as far as the file alone shows."""
    assert result.returns
    threat = result.threat
    if not _same(result.ci95, Estimate(result.returns).interval):
        return "its interval does not follow from its returns"
    if threat.kind in ("bounded", "mask", "none"):
        limit = threat.size + ROUNDING * (1 + threat.size) * (1 if threat.units == "raw" else 100)
        if threat.max_used is None or threat.max_used > limit:
            return "its attack was not measured, or went past its budget"
    if isinstance(result, Certificate):
        if threat.kind != "none" or result.protocol != "strict":
            return "a certificate must come from unattacked episodes under the strict protocol"
        if not all(_same(getattr(result, name), value) for name, value in result.bounds(result.returns).items()):
            return "its bounds do not follow from its returns"
    return None


def differences(stored: Result, expected: Result) -> str | None:
    """What a result says about its cell, and the installed components say otherwise."""

    def claims(result: Result) -> dict[str, object]:
        rules = result.provenance.model_dump(include={"env_id", "references", "standard_attacks", "blind"})
        specs = result.model_dump(include={"task", "agent", "defense", "attack", "sigma", "min_return", "max_return"})
        return rules | specs | {"threat": result.threat.model_dump(exclude={"scale", "max_used"})}

    ours, theirs = claims(expected), claims(stored)
    name = next((name for name in ours if ours[name] != theirs[name]), None)
    return name and f"its {name.replace('_', ' ')} should be {ours[name]}, not {theirs[name]}"


def _same(stored: Any, computed: Any) -> bool:
    if isinstance(computed, list | tuple):
        return stored is not None and len(stored) == len(computed) and all(map(_same, stored, computed))
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-4, abs_tol=1e-6)
