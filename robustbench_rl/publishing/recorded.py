"""Taking a stored result at its word no further than is safe: its cell, and checks on what it claims."""

import math
from typing import Any, TypeVar

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import Estimate, Limits
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import parse, spell
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.grid import Grid
from robustbench_rl.spec.packages import absent_plugins
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import AttackerUsed, Result, WeightsUsed
from robustbench_rl.store.weights import Weights

C = TypeVar("C", bound=Component[Any])

ROUNDING = 1e-4  # more than float32 can add to a perturbation of an observation under 800


class NamesCode(InputError):
    """A stored spec would import or run something."""


def recorded_task(result: Result, catalog: Catalog, *, trust: bool) -> TaskChoice:
    """Resolving a spec builds nothing, so a task that names code is refused before that code is touched."""
    return _cleared(only(catalog.tasks(result.task), "task"), trust)


def recorded_cell(result: Result, catalog: Catalog, *, trust: bool) -> Cell:
    if result.provenance.live:
        raise InputError("it was scored from a live object, which no spec can rebuild")
    Grid.of(seed=result.seed, episodes=result.episodes)
    for plugin in absent_plugins(result):
        raise InputError(f"the {plugin.kind} '{plugin.name}' is not installed. Read, and then install, {plugin.origin}")
    task = recorded_task(result, catalog, trust=trust)
    victim = catalog.victim(task, result.agent, result.defense)
    attack = only(catalog.attacks(result.attack, task.built), "attack")
    cell = Cell(victim, attack, result.protocol, result.seed, result.episodes)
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
    if problem := _against_specs(result):
        return problem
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


def _against_specs(result: Result) -> str | None:
    """A key that a spec gives one value, and `configs` another. This needs no component, so it holds for any result."""
    for role in ("task", "agent", "defense", "attack"):
        spec, configs = getattr(result, role), _links(result, role)
        try:
            links = parse(spec, chain=role == "defense")
        except InputError as error:
            return str(error)
        for link, config in zip(links, configs, strict=False):
            for key, (written, *_) in link.values.items():
                if key in config and spell("", {key: config[key]}) != spell("", {key: written}):
                    return f"its configs give the {role} {key}={config[key]}, and its spec gives {written}"
    return None


def _against_components(stored: Result, expected: Result) -> str | None:
    """A file may lack a key that a component has gained since."""
    for role in expected.configs:
        ours, theirs = _links(expected, role), _links(stored, role)
        if len(ours) != len(theirs):
            return f"its configs do not describe its {role}"
        for right, claimed in zip(ours, theirs, strict=True):
            if key := next((key for key in right if claimed.get(key, right[key]) != right[key]), None):
                return f"its configs give the {role} {key}={claimed[key]}, and its spec gives {right[key]}"
    return None


def _links(result: Result, role: str) -> list[dict[str, Any]]:
    configs = result.configs.get(role, [])
    return configs if isinstance(configs, list) else [configs]


def recorded_bounds(result: Result) -> Limits:
    return Limits(result.provenance.min_return, result.provenance.max_return)


def false_weights(claimed: WeightsUsed | AttackerUsed, weights: Weights) -> str | None:
    """What a result says about a victim's or an attacker's weights, and their card says otherwise."""
    whose, more = ("weights'", ["seed"]) if isinstance(claimed, WeightsUsed) else ("attacker's", ["key", "winner"])
    card = dict(weights.card) | {"sha256": weights.sha256}
    for name in ("sha256", *more, "steps", "budget"):
        if (right := card[name]) != (wrong := getattr(claimed, name)):
            return f"its {whose} {name} should be {right}, not {wrong}. Run it again with those that are here"
    return None


def differences(stored: Result, expected: Result) -> str | None:
    """What a result says about its cell, and the installed components say otherwise."""

    def claims(result: Result) -> dict[str, object]:
        rules = result.provenance.model_dump(include={"env_id", "references", "standard_attacks", "blind"})
        specs = result.model_dump(include={"task", "agent", "defense", "attack", "sigma", "min_return", "max_return"})
        return rules | specs | {"threat": result.threat.model_dump(exclude={"scale", "max_used"})}

    ours, theirs = claims(expected), claims(stored)
    if name := next((name for name in ours if ours[name] != theirs[name]), None):
        return f"its {name.replace('_', ' ')} should be {ours[name]}, not {theirs[name]}"
    if recorded_bounds(stored) not in (Limits(), bounds := recorded_bounds(expected)):
        return f"its bounds on return should be {tuple(bounds)}, not {tuple(recorded_bounds(stored))}"
    return _against_components(stored, expected)


def _same(stored: Any, computed: Any) -> bool:
    if isinstance(computed, list | tuple):
        return stored is not None and len(stored) == len(computed) and all(map(_same, stored, computed))
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-4, abs_tol=1e-6)
