"""Components as a request chooses them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal
from weakref import WeakValueDictionary

from pydantic import ValidationError

from robustbench_rl.errors import InputError, describe
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, Recipe, Task, TaskPlugin, Threat
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.user_code.opened import recording
from robustbench_rl.spec.source_code import source_code

Protocol = Literal["strict", "paper"]
AgentChoice = Component[AgentPlugin]
DefenseChoice = Component[DefensePlugin]


@dataclass(frozen=True, eq=False)
class AttackChoice(Component[AttackPlugin]):
    """One attack, or a chain. A chain has the plugin and config of its link that is fitted to the victim, if any."""

    chain: tuple["AttackChoice", ...] = ()

    @staticmethod
    def joined(links: Sequence["AttackChoice"]) -> "AttackChoice":
        """Links that may change nothing are left out, unless nothing else remains."""
        links = [link for link in links if not link.threat.harmless] or links[:1]
        fitted = [link for link in links if link.plugin.trainer or link.plugin.ensemble]
        if len(fitted) > 1:
            names = " and ".join(link.plugin.name for link in fitted)
            raise InputError(f"a chain can have only one attack that is fitted to the victim, not {names}")
        return replace((fitted or links)[0], chain=tuple(links)) if len(links) > 1 else links[0]

    @property
    def links(self) -> tuple["AttackChoice", ...]:
        return self.chain or (self,)

    @cached_property
    def spec(self) -> str:
        return "+".join(link.spec_with() for link in self.links)

    @cached_property
    def threat(self) -> Threat:
        return Threat.chain([link.threat for link in self.chain]) if self.chain else self.own_threat

    @cached_property
    def own_threat(self) -> Threat:
        """That of its own plugin and config, without the other links of a chain."""
        try:
            return self.plugin.threat(self.config)
        except ValidationError as error:
            raise InputError(f"attack '{self.plugin.name}': {describe(error)}") from None


class TaskChoice(Component[TaskPlugin]):
    @cached_property
    def built(self) -> Task:
        # Outdated code is found before it runs, as far as the keys show what will be imported.
        named = [value for _, value in self.config if isinstance(value, str) and ":" in value]
        for root in named if self.plugin.sources else []:
            source_code([root], None if ".py:" in root.lower() else root.partition(":")[0])
        source_code([], installed().homes.get(self.plugin))
        try:
            with recording(self.reads):
                task = load(self.plugin.factory)(self.config)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"task '{self.spec}' cannot be built: {describe(error)}") from error
        _CHOICES[id(task)] = self
        return task

    @staticmethod
    def behind(task: Task) -> "TaskChoice":
        return _CHOICES[id(task)]

    @cached_property
    def files(self) -> dict[str, str]:
        return self.hash_files() | dict(self.built.hashes)

    @cached_property
    def dataset_identity(self) -> dict[str, Any] | None:
        """What stands for the dataset in keys, without its being present."""
        source = self.built.dataset
        if isinstance(source, Recipe):
            return recipe_identity(source)
        return {"id": source.id} if source else None

    def lacks(self, component: Component[Plugin], *others: Component[Plugin]) -> list[str]:
        """What the component needs, and neither this task nor the others offer."""
        return sorted(component.needs.difference(self.built.offers, self.offers, *(c.offers for c in others)))


_CHOICES: WeakValueDictionary[int, TaskChoice] = WeakValueDictionary()


def choice_of(plugin: Plugin) -> type[Component[Any]]:
    """The class of this plugin's components."""
    if isinstance(plugin, TaskPlugin):
        return TaskChoice
    return AttackChoice if isinstance(plugin, AttackPlugin) else Component


def recipe_identity(recipe: Recipe) -> dict[str, Any]:
    parts = [{key: value for key, value in asdict(part).items() if value} for part in recipe.parts]
    return {"id": recipe.id, "agent": recipe.agent, "parts": parts}
