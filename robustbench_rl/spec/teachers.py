"""The components that a trainer declares it loads."""

from contextlib import suppress
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import BuildContext, Trainer
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import KINDS, installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.spec.source_code import source_code


class Teachers:
    def __init__(self, trainer: Trainer | None, context: BuildContext[Any]) -> None:
        self.declared = [*trainer.teachers(context)] if trainer and trainer.teachers else []
        self._task = context.task
        links = [
            (
                installed().find(KINDS["defenses" if kind == "filter" else f"{kind}s"], link.name),
                link,
                kind == "attack" and len(teacher) > 1,
            )
            for teacher in self.declared
            for kind, spec in teacher.items()
            for link in parse(spec, chain=True)
        ]
        self.plugins = {plugin for plugin, _, _ in links}
        # An attack that is tried on a teacher only finds its faults, so a better one makes no pupil stale.
        self._specs = {plugin: link for plugin, link, tried in links if not tried}

    @property
    def raised(self) -> dict[str, int]:
        """Their revisions. Those at 1 are left out, so that declaring a teacher makes no weights stale."""
        return {f"{plugin.kind} {plugin.name}": plugin.revision for plugin in self._specs if plugin.revision != 1}

    @property
    def code(self) -> dict[str, str]:
        codes = {_role(plugin): source_code([], installed().homes.get(plugin)).sha256 for plugin in self._specs}
        return {role: code for role, code in codes.items() if code}

    @property
    def configs(self) -> dict[str, dict[str, Any]]:
        found = {}
        for plugin, spec in self._specs.items():
            with suppress(InputError):  # a declaration may leave out a required key
                found[_role(plugin)] = Component.resolve(plugin, next(spec.sweep()), self._task).training_values
        return found


def _role(plugin: Plugin) -> str:
    return f"teaching {plugin.kind} {plugin.name}"
