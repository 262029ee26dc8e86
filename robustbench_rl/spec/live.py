"""Objects that a Python caller passes in place of specs."""

import copy
import re
import uuid
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, Task, TaskPlugin, Threat
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.fingerprints import fingerprint

P = TypeVar("P", bound=Plugin)
A = TypeVar("A", AgentPlugin, TaskPlugin)


def is_live(plugin: Plugin) -> bool:
    """A live component has no revision to trust, and exists in this process alone."""
    return plugin not in installed().packages


def is_local(part: Component[Any]) -> bool:
    """Whether no worker could build it: it is live, or its code is in the caller's own script or notebook."""
    return is_live(part.plugin) or fingerprint(part).code.interactive


_TOKENS: WeakKeyDictionary[Plugin, str] = WeakKeyDictionary()


def live_token(plugin: Plugin) -> str | None:
    """What keeps a live component's weights apart from those of any other of its name."""
    return _TOKENS.setdefault(plugin, uuid.uuid4().hex) if is_live(plugin) else None


def as_plugin(kind: type[P], value: Any) -> P:
    """A plugin description as it is, or one that wraps a task, policy, callable, filter or attack."""
    plugin = value if isinstance(value, Plugin) else _wrap(kind, value)
    if not isinstance(plugin, kind):
        raise InputError(f"a {type(value).__name__} cannot be the {kind.kind}: pass a spec, or {_EXPECTED[kind.kind]}")
    return plugin


_EXPECTED = {
    "task": "a plugin.Task or a single gymnasium.Env",
    "agent": "a kit.Policy, a torch module, a callable, or a model of a library that an agent plugin adopts",
    "defense": "a kit.Filter",
    "attack": "a kit.Attack with a `threat` attribute",
}


def _wrap(kind: type[Plugin], value: Any) -> Plugin | None:
    from torch import nn, no_grad

    from robustbench_rl.kit import Attack, Filter, Policy, has_critic
    from robustbench_rl.kit.policy import FunctionPolicy

    label = value.env_id if isinstance(value, Task) else getattr(value, "__name__", type(value).__name__)
    name = "live-" + re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")

    @no_grad()  # or the copy of a TorchScript module could not be frozen
    def duplicate(_: Any) -> Any:
        # Scoring freezes a module and moves it to the device, which must not happen to the caller's own.
        return copy.deepcopy(value) if isinstance(value, nn.Module | Attack) else value

    if isinstance(value, Task):
        return TaskPlugin(name=name, factory=duplicate)
    if isinstance(value, Policy):
        return AgentPlugin(name=name, factory=duplicate, offers=["critic"] if has_critic(value) else [])
    if isinstance(value, Filter):
        return DefensePlugin(name=name, factory=duplicate)
    if isinstance(value, Attack) and isinstance(threat := getattr(value, "threat", None), Threat):
        return AttackPlugin(name=name, factory=duplicate, threat=lambda _: threat)
    if kind is TaskPlugin:
        return _adopted(TaskPlugin, value)
    if kind is AgentPlugin and (adopted := _adopted(AgentPlugin, value)):
        return replace(adopted, name=name)
    if kind is AgentPlugin and callable(value):
        return AgentPlugin(name=name, factory=lambda context: FunctionPolicy(duplicate(context), context.task))
    return None


def _adopted(kind: type[A], value: Any) -> A | None:
    """What the first installed agent or task that knows the object's library makes of it."""
    offers = (load(plugin.adopt)(value) for plugin in installed().all(kind).values() if plugin.adopt)
    return next(filter(None, offers), None)
