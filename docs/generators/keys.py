"""What a method works with, and its keys with their defaults on each task."""

from contextlib import suppress
from typing import get_args

from generators.markdown import code, paragraph, table
from robustbench_rl.errors import InputError
from robustbench_rl.grouping import grouped
from robustbench_rl.plugin import TEST_TIME, AgentPlugin, SensorConfig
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
REQUIRED, UNCHANGED = "required", "no change"
NEEDS = {
    "continuous-actions": "continuous actions",
    "discrete-actions": "discrete actions",
    "vector-observations": "observations that are vectors",
    "image-observations": "observations that are images",
    "dataset": "a task with a dataset",
    "smoothing": "a victim whose first filter is smoothing",
    "copyable-simulators": "a task that can copy its simulators",
    "critic": "an agent with a critic",
    "coaching": "an agent that [takes a coach](../plugins.md#a-coach)",
    "policy-gradient": "a policy-gradient learner such as `ppo`'s",
    "interval-bounds": "a policy that gives interval bounds",
    "obs-std": "a policy with its own std for `units=policy-std`",
    "dqn-training": "the agent `dqn`, whose training it changes",
}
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
    needs += map(code, sorted(component.needs - NEEDS.keys()))
    text = f"It needs {_listed(needs)}." if needs else "It works with any task and any agent."
    if plugin.kind == "agent":
        text = text.replace(" and any agent", "")
        text += f" It has {'a' if 'critic' in component.offers else 'no'} critic for attacks such as `minq` to use."
    if getattr(plugin, "smoothing", None):
        text += " It adds Gaussian noise to each frame, so its return can be [certified](../certificates.md)."
    if plugin.kind == "attack" and (plugin.trainer or plugin.ensemble):
        text += " It is fitted once for each victim, threat and protocol."
    yield paragraph(text)
    if plugin.citation:
        yield paragraph(f"Cite: {plugin.citation}")


def keys(plugin):
    fields, (first, *others) = plugin.config.model_fields, suitable(plugin)
    shared = SensorConfig.model_fields if getattr(plugin, "takes_sensors", False) else {}
    if not (fields := {key: field for key, field in fields.items() if key not in shared}):
        yield "It takes no keys."
        return
    settings = _settings(plugin, [first, *others])
    usual = {label: _defaults(plugin, first, given) for label, given in settings.items()}
    plain, *variants = usual.values()
    text = f"These are the defaults on {code(first)}."
    text += " An empty cell keeps the default." if variants else ""
    if any(TEST_TIME in field.metadata for field in fields.values()):
        text += " A key marked † acts only at test time, so changing it trains nothing again."
    text += " It also takes [`sensors` and `scale`](../faults.md#sensors)." if shared else ""
    yield paragraph(text)
    rows = [
        [
            code(key) + (" †" if TEST_TIME in field.metadata else ""),
            plain[key],
            *("" if each[key] == plain[key] else each[key] for each in variants),
            field.description or "",
        ]
        for key, field in fields.items()
    ]
    yield table(["Key", *usual, "Meaning"], *rows)

    def changes(task, label):
        try:
            found = _defaults(plugin, task, settings[label])
        except InputError:
            return "not offered"
        return (
            ", ".join(_setting(key, value) for key, value in found.items() if value != usual[label][key]) or UNCHANGED
        )

    def differences(task):
        first, *rest = (changes(task, label) for label in settings)
        return (first, *("the same" if each == first != UNCHANGED else each for each in rest))

    alike = grouped(others, differences).items()
    if rows := [[code(*tasks), *found] for found, tasks in alike if {*found} != {UNCHANGED}]:
        yield "Other tasks change some of those values:"
        yield table(["Task", *usual], *rows)


def shown(value):
    if isinstance(value, bool):
        return str(value).lower()
    return "–" if value in (None, "") else f"{value:g}" if isinstance(value, float) else str(value)


def _setting(key, value):
    return f"{code(key)} is required" if value == REQUIRED else code(f"{key}={value}")


def _resolved(plugin, task, given=()):
    """The component, and the keys that had to be made up because they have no default."""
    known = plugin.config.defaults(built(task), dict(given))
    missing = {key: 1 for key, field in plugin.config.model_fields.items() if field.is_required() and key not in known}
    return Component.resolve(plugin, missing | dict(given), built(task)), missing


def _defaults(plugin, task, given):
    component, missing = _resolved(plugin, task, given)
    return {key: REQUIRED if key in missing else shown(value) for key, value in component.values.items()}


def _settings(plugin, tasks):
    """By heading: no keys, and then each other choice of a selector that changes another key on some task."""
    found = {"Default": {}}
    for key in (key for key in SELECTORS if key in plugin.config.model_fields):
        choices, usual = get_args(plugin.config.model_fields[key].annotation), _defaults(plugin, tasks[0], {})[key]
        for given in ({key: choice} for choice in choices if choice != usual):
            with suppress(InputError):  # not every method offers every preset
                if any(_defaults(plugin, task, given) != _defaults(plugin, task, {}) | given for task in tasks):
                    found[code(f"{key}={given[key]}")] = given
    return found


def _listed(items):
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
