"""What a method works with, and its keys with their defaults on each task."""

from collections import Counter
from contextlib import suppress
from typing import get_args

from generators.markdown import code, item, paragraph, table
from robustbench_rl.errors import InputError
from robustbench_rl.grouping import grouped
from robustbench_rl.plugin import PLAIN_ACTIONS, TEST_TIME, UNMASKED_ACTIONS, AgentPlugin, SensorConfig
from robustbench_rl.plugin.task import NUMERIC_OBSERVATIONS
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.catalog import Catalog

# One task of each family that needs no extra, so that a page does not depend on what is installed.
TASKS = (
    *(f"{family}-medium-replay" for family in ("hopper", "walker2d", "halfcheetah")),
    *("cartpole-1", "highway", "pong", "freeway", "bankheist"),
)
SELECTORS = ("preset", "effort")
"""Keys that set the defaults of other keys."""
REQUIRED = "required"
SHARED_BY = 4
"""A key that so many methods of one kind describe alike is explained once, on the methods' index."""
NEEDS = {
    "continuous-actions": "continuous actions",
    "discrete-actions": "discrete actions",
    "vector-observations": "vector observations",
    "image-observations": "images",
    "dataset": "a dataset",
    "smoothing": "a victim whose first filter is smoothing",
    "copyable-simulators": "a task that can copy its simulators",
    "critic": "an agent with a critic",
    "policy-gradient": "a policy-gradient agent such as `ppo`",
    "interval-bounds": "a policy that gives interval bounds",
    "dqn-training": "the agent `dqn`",
}
USUAL_NEEDS = {NUMERIC_OBSERVATIONS, PLAIN_ACTIONS, UNMASKED_ACTIONS, "coaching", "obs-std"}
"""Whole kinds of method share these, so docs/plugins.md states them once."""
CATALOG = Catalog()


def built(name):
    return CATALOG.tasks(name)[0].built


def suitable(plugin):
    """The tasks that it can run on, with its usual one first."""
    agent = getattr(plugin, "usual_agent", None)
    usual = getattr(installed().find(AgentPlugin, agent) if agent else plugin, "usual_task", None)
    others = [name for name in TASKS if not usual or built(name).env_id != built(usual).env_id]
    of_tasks = {offer for name in TASKS for offer in built(name).offers}
    candidates = [usual, *others] if usual else others
    return [name for name in candidates if _resolved(plugin, name)[0].needs & of_tasks <= built(name).offers]


def works_with(plugin):
    component = _resolved(plugin, suitable(plugin)[0])[0]
    needs = [words for need, words in NEEDS.items() if need in component.needs]
    needs += map(code, sorted(component.needs - NEEDS.keys() - USUAL_NEEDS))
    sentences = [f"It needs {_listed(needs)}."] if needs else []
    if "critic" in component.offers:
        sentences.append("It has a critic.")
    if getattr(plugin, "smoothing", None):
        sentences.append("Its return can be [certified](../certificates.md).")
    if sentences:
        yield paragraph(" ".join(sentences))
    if plugin.citation:
        yield paragraph(f"Cite: {plugin.citation}")


def fields(plugin):
    """Its keys, but for those that the core gives to every attack."""
    added = SensorConfig.model_fields if getattr(plugin, "takes_sensors", False) else {}
    return {key: field for key, field in plugin.config.model_fields.items() if key not in added}


def shared(plugins):
    """The meaning of each key that many of these methods share. Of two meanings, the commoner one is shared."""
    counts = Counter((key, field.description) for plugin in plugins for key, field in fields(plugin).items())
    return {key: meaning for (key, meaning), count in reversed(counts.most_common()) if count >= SHARED_BY}


def keys(plugin, meanings):
    """The section on its keys. Those that have one of the shared `meanings` are named, and not explained again."""
    if not (taken := fields(plugin)):
        return
    task, *others = suitable(plugin)
    usual = _defaults(plugin, task, {})
    own = {key: field for key, field in taken.items() if meanings.get(key) != field.description}
    yield "## Keys"
    if own:
        rows = [
            [_setting(key, usual[key]) + (" †" if TEST_TIME in field.metadata else ""), field.description or ""]
            for key, field in own.items()
        ]
        yield table(["Key", "Meaning"], *rows)
    lines = []
    if common := {key: usual[key] for key in taken if key not in own}:
        lines.append(f"Its [shared keys](README.md#keys-that-{plugin.kind}s-share) are {_settings(common)}.")
    for key, choice, values in _choices(plugin, task):
        if changed := _changes(usual | {key: choice}, values):
            lines.append(f"{_setting(key, choice)} sets {changed}.")
    for changed, tasks in grouped(others, lambda other: _changes(usual, _defaults(plugin, other, {}))).items():
        if changed:
            lines.append(f"On {_listed([*map(code, tasks)])}, it has {changed}.")
    if lines:
        yield "\n".join(item(line) for line in lines)


def shown(value):
    if isinstance(value, bool):
        return str(value).lower()
    return "–" if value in (None, "") else f"{value:g}" if isinstance(value, float) else str(value)


def _setting(key, value):
    return f"{code(key)} (required)" if value == REQUIRED else code(key if value == "–" else f"{key}={value}")


def _settings(values):
    return ", ".join(_setting(key, value) for key, value in values.items())


def _resolved(plugin, task, given=()):
    """The component, and the keys that had to be made up because they have no default."""
    known = plugin.config.defaults(built(task), dict(given))
    missing = {key: 1 for key, field in plugin.config.model_fields.items() if field.is_required() and key not in known}
    return Component.resolve(plugin, missing | dict(given), built(task)), missing


def _defaults(plugin, task, given):
    component, missing = _resolved(plugin, task, given)
    return {key: REQUIRED if key in missing else shown(value) for key, value in component.values.items()}


def _changes(old, new):
    return _settings({key: value for key, value in new.items() if value != old[key]})


def _choices(plugin, task):
    """Each preset or effort that it offers on the task, with the defaults that follow."""
    for key in (key for key in SELECTORS if key in plugin.config.model_fields):
        for choice in get_args(plugin.config.model_fields[key].annotation):
            with suppress(InputError):
                yield key, choice, _defaults(plugin, task, {key: choice})


def _listed(items):
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
