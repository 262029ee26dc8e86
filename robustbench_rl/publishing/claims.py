"""Checks on what a stored result claims: against itself, and against the components that are installed."""

import math
from collections.abc import Iterator
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import Limits
from robustbench_rl.plugin import BLIND, AgentPlugin, Task, Threat
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.specs import CHAINED, parse, spell
from robustbench_rl.spec.packages import absent_plugins, plugin_named
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import Result

ROUNDING = 1e-4  # more than float32 can add to a perturbation of an observation under 800


def unsound(result: Result) -> str | None:
    """What is wrong with a scored result, as far as the file alone shows."""
    assert result.returns
    threat = result.threat
    if problem := _against_specs(result):
        return problem
    if threat.perturbation.limited:
        limit = threat.size + ROUNDING * (1 + threat.size) * (1 if threat.units == "raw" else 100)
        if threat.max_used is None or threat.max_used > limit:
            return "its attack was not measured, or went past its budget"
    if isinstance(result, Certificate):
        if not threat.harmless or result.protocol != "strict":
            return "a certificate must come from unattacked episodes under the strict protocol"
        if not all(_same(getattr(result, name), value) for name, value in result.bounds(result.returns).items()):
            return "its bounds do not follow from its returns"
    return None


def _against_specs(result: Result) -> str | None:
    """A key that a spec gives one value, and `configs` another. This needs no component, so it holds for any result."""
    for role, spec in result.specs.items():
        try:
            links = parse(spec, chain=role in CHAINED)
        except InputError as error:
            return str(error)
        configs = _listed(result.configs.get(role, []))
        for link, config in zip(links, configs, strict=False):
            for key, (written, *_) in link.values.items():
                if key in config and spell("", {key: config[key]}) != spell("", {key: written}):
                    return f"its configs give the {role} {key}={config[key]}, and its spec gives {written}"
        if len(links) != len(configs):
            return f"its configs do not describe its {role}"
    return None


def superseded(result: Result, but: str | None = None) -> str | None:
    """Which of its components has been revised since. Such a result stays a record, but cannot be run again here.

    `but` is a kind of component to pass over.
    """
    for plugin, revision in _installed(result):
        if isinstance(revision, int) and revision < plugin.revision and plugin.kind != but:
            return (
                f"it is a record of revision {revision} of {plugin.name}, which is now at {plugin.revision}. "
                "Only the release that made it can run it again"
            )
    return None


def false_revision(result: Result) -> str | None:
    for plugin, revision in _installed(result):
        if not isinstance(revision, int) or revision > plugin.revision:
            return f"its revision of {plugin.name} is {revision}, and the one installed is {plugin.revision}"
    return None


def _installed(result: Result) -> Iterator[tuple[Plugin, object]]:
    """Each of its components that is here, with the revision that it gives."""
    for role, spec in result.specs.items():
        revisions = iter(_listed(result.revisions.get(role)))
        for link in parse(spec, chain=role in CHAINED):
            revision = next(revisions, None)
            if plugin := plugin_named(role, link.name):
                yield plugin, revision
            elif (role, link.name) not in {(each.kind, each.name) for each in absent_plugins(result)}:
                raise InputError(f"unknown {role} '{link.name}', and it records no package for that. Install it")


def differences(stored: Result, blank: Result) -> str | None:
    """What a result says about its cell, and today's components at the same revisions say otherwise."""

    def claims(result: Result) -> dict[str, object]:
        rules = result.provenance.model_dump(include={"env_id", "references", "blind"})
        return rules | result.model_dump(include={"sigma", "min_return", "max_return"}) | _threat(result.threat)

    then, now = recorded_bounds(stored), recorded_bounds(blank)
    if any(end not in (None, right) for end, right in zip(then, now, strict=True)):
        return f"its bounds on return should be {tuple(now)}, not {tuple(then)}"
    return _wrong(claims(blank), claims(stored))


def partial_differences(result: Result, task: Task, threat: Threat | None) -> str | None:
    """The same for a cell that cannot be rebuilt, from those of its components that are here."""
    right: dict[str, object] = {"env_id": task.env_id, "references": task.references}
    for plugin, _ in _installed(result):
        if isinstance(plugin, AgentPlugin) and not callable(plugin.offers):
            right["blind"] = BLIND in plugin.offers
    return _wrong(right | (_threat(threat) if threat else {}), dict(result.provenance) | _threat(result.threat))


def has_other_weights(stored: Result, blank: Result) -> bool:
    """Whether any weights or attacker that are here for its cell are not those that it names."""
    return not _hashes(blank) <= _hashes(stored)


def recorded_bounds(result: Result) -> Limits:
    return Limits(result.provenance.min_return, result.provenance.max_return)


def _hashes(result: Result) -> set[str]:
    made = result.provenance
    return {used.sha256 for used in [*made.weights, made.attacker] if used}


def _threat(threat: Threat) -> dict[str, object]:
    return {"threat": threat.model_dump(include={*Threat.model_fields})}


def _wrong(right: dict[str, object], claimed: dict[str, object]) -> str | None:
    name = next((name for name in right if right[name] != claimed[name]), None)
    return name and f"its {name.replace('_', ' ')} should be {right[name]}, not {claimed[name]}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _same(stored: Any, computed: Any) -> bool:
    if isinstance(computed, list | tuple):
        return stored is not None and len(stored) == len(computed) and all(map(_same, stored, computed))
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-4, abs_tol=1e-6)
