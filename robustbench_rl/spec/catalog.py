"""Turning what a user passes, specs or live objects, into components."""

import itertools
import math
from dataclasses import replace
from typing import Any, TypeVar

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, Task, TaskPlugin
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import attack_specs
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import Spec, parse
from robustbench_rl.spec import live
from robustbench_rl.spec.choices import AgentChoice, AttackChoice, DefenseChoice, TaskChoice, choice_of
from robustbench_rl.spec.labels import split_label
from robustbench_rl.spec.victims import VictimSpec

P = TypeVar("P", bound=Plugin)
T = TypeVar("T")

MAX_CELLS = 10_000
NOTHING = "none"
"""The spec that is used where no defense is given."""


def require_within_limit(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"this grid has at least {cells:,} cells, and the limit is {MAX_CELLS:,}. Split it up")


def only(choices: list[T], what: str) -> T:
    if len(choices) != 1:
        raise InputError(f"this takes one {what}, not {len(choices)}")
    return choices[0]


class Catalog:
    """Resolves choices for one request. It remembers them, because a grid names each many times."""

    def __init__(self) -> None:
        self._live: dict[int, Plugin] = {}
        self._resolved: dict[object, list[Any]] = {}

    def tasks(self, choice: Any) -> list[TaskChoice]:
        return self._resolve(*self._lookup(TaskPlugin, choice), None)

    def agents(self, choice: Any, task: Task) -> list[AgentChoice]:
        return self._resolve(*self._lookup(AgentPlugin, choice), task)

    def defenses(self, choice: Any, task: Task) -> list[tuple[DefenseChoice, ...]]:
        """Chains, from which links that do nothing are left out unless nothing else remains."""
        links = self._links(DefensePlugin, choice)
        require_within_limit(math.prod(spec.size for _, spec in links))
        active = [
            (p, s) for p, s in links if p.factory or p.agent_trainer or p.smoothing or split_label(p, s)[0].values
        ]
        return list(itertools.product(*(self._resolve(*link, task) for link in active or links[:1])))

    def attacks(self, choice: Any, task: Task) -> list[AttackChoice]:
        links = [(plugin, attack_specs(plugin, spec, task)) for plugin, spec in self._links(AttackPlugin, choice)]
        require_within_limit(math.prod(sum(spec.size for spec in specs) for _, specs in links))
        sweeps = ([each for spec in specs for each in self._resolve(plugin, spec, task)] for plugin, specs in links)
        return [*map(AttackChoice.joined, itertools.product(*sweeps))]

    def victim(self, task: TaskChoice, agent: Any, defense: Any = NOTHING) -> VictimSpec:
        agents, chains = self.agents(agent, task.built), self.defenses(defense, task.built)
        return VictimSpec.of(task, only(agents, "agent"), only(chains, "defense"))

    def usual_task(self, agent: Any) -> str | None:
        return self._lookup(AgentPlugin, agent)[0].usual_task

    def usual_agents(self, defense: Any) -> list[str]:
        return [plugin.usual_agent for plugin, _ in self._links(DefensePlugin, defense) if plugin.usual_agent]

    def _links(self, kind: type[P], choice: Any) -> list[tuple[P, Spec]]:
        if not isinstance(choice, str):
            return [self._lookup(kind, choice)]
        return [(installed().find(kind, spec.name), spec) for spec in parse(choice, chain=True)]

    def _lookup(self, kind: type[P], choice: Any) -> tuple[P, Spec]:
        if not isinstance(choice, str):
            plugin = self._live[id(choice)] = live.as_plugin(kind, self._live.get(id(choice), choice))
            return plugin, Spec(plugin.name, {})
        (spec,) = parse(choice)
        require_within_limit(spec.size)
        return installed().find(kind, spec.name), spec

    def _resolve(self, plugin: Plugin, spec: Spec, task: Task | None) -> list[Any]:
        key = (plugin, *spec.values.items(), task)
        if key not in self._resolved:
            kind = choice_of(plugin)
            spec, label = split_label(plugin, spec)
            self._resolved[key] = [replace(kind.resolve(plugin, given, task), label=label) for given in spec.sweep()]
        return self._resolved[key]
