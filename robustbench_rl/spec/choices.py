"""Components as a request chooses them."""

from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal
from weakref import WeakValueDictionary

from robustbench_rl.errors import InputError, describe
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, Recipe, Task, TaskPlugin
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.user_code.opened import recording
from robustbench_rl.spec.source_code import source_code

Protocol = Literal["strict", "paper"]
AgentChoice = Component[AgentPlugin]
DefenseChoice = Component[DefensePlugin]
AttackChoice = Component[AttackPlugin]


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


def recipe_identity(recipe: Recipe) -> dict[str, Any]:
    parts = [{key: value for key, value in asdict(part).items() if value} for part in recipe.parts]
    return {"id": recipe.id, "agent": recipe.agent, "parts": parts}
