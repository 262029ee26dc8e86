"""Stored specs under today's defaults.

A spec leaves defaults out, so its meaning moves when one changes. A file's `configs` hold every value, and do not.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, Task, TaskPlugin
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry import pairing
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import Spec, names, parse
from robustbench_rl.store.commands import command, repeating
from robustbench_rl.store.schema import Result, WeightsUsed

T = TypeVar("T")
Adjust = Callable[[Component[Any]], Component[Any]]


class Respeller:
    """For one reading of many files, which repeat each other's specs. A spec stays as it is without its plugin."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def task(self, spec: str) -> Task | None:
        """None unless it is installed, and building it runs nothing that the file names."""
        return self._once(spec, partial(_harmless_task, spec))

    def __call__(self, result: Result, task: Task | None) -> Result:
        def spelled(role: str, kind: type[Plugin], on: Task | None) -> str | None:
            spec, values = getattr(result, role), result.configs.get(role)
            return self._once((role, spec, repr(values), on), partial(_respelled, kind, spec, values, on))

        specs = {"task": spelled("task", TaskPlugin, None)}
        if task:
            asked = result.agent, result.defense, repr([result.configs.get(role) for role in ("agent", "defense")])
            specs |= self._once((*asked, task), partial(_victim, result, task)) or {}
            specs["attack"] = spelled("attack", AttackPlugin, task)
        changed = {role: spec for role, spec in specs.items() if spec and spec != getattr(result, role)}
        if not changed or result.provenance.live:
            return result
        result = result.model_copy(update=changed)
        made = result.provenance
        training = self._once((result.task, result.agent, result.defense), partial(_trainings, result)) or {}
        weights = [each.model_copy(update=training.get(_name(each), {})) for each in made.weights]
        search = {"command": command("train", **result.specs, protocol=result.protocol)}
        attacker = made.attacker and made.attacker.model_copy(update=search)
        return result.noting(command=repeating(result), weights=weights, attacker=attacker)

    def _once(self, key: object, make: Callable[[], T]) -> T | None:
        if key not in self._known:
            self._known[key] = None
            with suppress(Exception):  # a plugin's fault must not keep a file from opening
                self._known[key] = make()
        return self._known[key]


def _harmless_task(text: str) -> Task | None:
    (spec,) = parse(text)
    task: Component[TaskPlugin] = Component.resolve(installed().find(TaskPlugin, spec.name), next(spec.sweep()), None)
    return None if task.plugin.sources or task.config.names_code() else load(task.plugin.factory)(task.config)


def _respelled(kind: type[Plugin], spec: str, values: Any, task: Task | None) -> str:
    chain = isinstance(values, list)
    links = zip(parse(spec, chain=chain), values if chain else [values], strict=True)
    return "+".join(_component(kind, link, each, task).spec for link, each in links)


def _victim(result: Result, task: Task) -> dict[str, str]:
    links = zip(parse(result.defense, chain=True), result.configs["defense"], strict=True)
    defenses = [_component(DefensePlugin, link, values, task) for link, values in links]

    def beside(agent: Component[Any]) -> Component[Any]:
        return pairing.beside(agent, pairing.trained_by(agent, defenses))

    def as_built(agent: Component[Any]) -> Component[Any]:
        trainer = pairing.trained_by(agent, defenses)
        return agent if pairing.replaces(agent, trainer) else pairing.as_built(beside(agent), trainer)

    agent = _component(AgentPlugin, parse(result.agent)[0], result.configs["agent"], task, as_built)
    return {"agent": beside(agent).spec, "defense": "+".join(each.spec for each in pairing.suited(defenses, agent))}


def _component(
    kind: type[Plugin], spec: Spec, values: Any, task: Task | None, as_built: Adjust = lambda each: each
) -> Component[Any]:
    """The spec with the keys that it needs to give these values. A preset is used where that takes fewer."""
    plugin = installed().find(kind, spec.name)
    then: Component[Any] = Component.recorded(plugin, values, task)
    written: Component[Any] = Component.resolve(plugin, next(spec.sweep()), task)
    if any(written.values[key] != then.values[key] for key in spec.values):
        raise InputError(f"{written.spec} contradicts its configs")

    def completed(given: Mapping[str, Any]) -> Component[Any]:
        part: Component[Any] = Component.resolve(plugin, given, task)
        built = as_built(part).identity
        lacking = {key: value for key, value in then.identity.items() if built[key] != value and key not in given}
        return completed({**given, **lacking}) if lacking else part

    given = {key: then.values[key] for key in spec.values}
    options = [given, given | {key: then.values[key] for key in then.shorthand_keys}]
    return min(map(completed, options), key=lambda each: len(each.given))


def _trainings(result: Result) -> dict[str, dict[str, str | None]]:
    """By the names of the defenses, or else of the agent, that each set of weights is for: its specs and command."""
    found = {}
    for used in result.provenance.weights:
        links = [link for link in parse(result.defense, chain=True) if link.name in names(used.defense or "")]
        specs = {"agent": used.agent and result.agent, "defense": "+".join(map(str, links)) or None}
        played = {"agent": result.agent} if " --agent " in used.command else {}  # a filter may learn from its play
        found[_name(used)] = specs | {"command": command("train", task=result.task, **specs | played)}
    return found


def _name(used: WeightsUsed) -> str:
    return "+".join(names(used.defense or used.agent or ""))
