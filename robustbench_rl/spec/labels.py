"""The key `label`, which any agent or defense takes. It names the component in tables, and changes nothing else."""

from collections.abc import Sequence
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, DefensePlugin
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import Spec, without

KEY = "label"
ALWAYS = "@label"
"""No config can have a key of this name, so it serves where a plugin has its own `label`."""
MAX_LENGTH = 60


def split_label(plugin: Plugin, spec: Spec) -> tuple[Spec, str | None]:
    """The spec without its label, and that label. An empty one takes a stored label away."""
    keys = {ALWAYS} if KEY in plugin.config.model_fields else {KEY, ALWAYS}
    labels = {" ".join(label.split()) for key in keys for label in spec.values.get(key, ())}
    if not labels:
        return spec, None
    about = f"{plugin.kind} '{plugin.name}'"
    if not isinstance(plugin, AgentPlugin | DefensePlugin):
        raise InputError(f"{about} takes no label. Only an agent or a defense does")
    label = labels.pop()
    if labels:
        raise InputError(f"{about} has more than one label. Repeat the flag, with one label each time")
    if len(label) > MAX_LENGTH or not label.isprintable():
        raise InputError(f"the label of {about} must be at most {MAX_LENGTH} printable characters")
    return Spec(spec.name, {key: values for key, values in spec.values.items() if key not in keys}), label


def joined_label(chain: Sequence[Component[Any]]) -> str | None:
    """In a chain, a label stands for its own link alone."""
    if any(link.label for link in chain):
        return "+".join(link.label or without(link.spec, "seed") for link in chain)
    return None if all(link.label is None for link in chain) else ""
