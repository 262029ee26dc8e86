"""The hooks. They only register: they must be quick, and should import no torch."""

from collections.abc import Iterable
from pathlib import Path

import pluggy

from robustbench_rl.plugin.components import AgentPlugin, AttackPlugin, DefensePlugin, TaskPlugin

GROUP = "robustbench_rl"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Hooks:
    @hookspec
    def register_tasks(self) -> Iterable[TaskPlugin]:
        """The tasks that this plugin adds."""
        return ()

    @hookspec
    def register_agents(self) -> Iterable[AgentPlugin]:
        """The agents that this plugin adds."""
        return ()

    @hookspec
    def register_defenses(self) -> Iterable[DefensePlugin]:
        """The defenses that this plugin adds."""
        return ()

    @hookspec
    def register_attacks(self) -> Iterable[AttackPlugin]:
        """The attacks that this plugin adds."""
        return ()

    @hookspec
    def register_zoo(self) -> Iterable[Path]:
        """Folders of trained weights, as `robustbench-rl train --out FOLDER` writes them."""
        return ()
