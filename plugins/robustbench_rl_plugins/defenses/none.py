"""The absence of a defense."""

from robustbench_rl.plugin import DefensePlugin, hookimpl


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [DefensePlugin(name="none", summary="The agent as it is")]
