"""What can be told of a task's dataset without opening it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, Recipe
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.spec.choices import AgentChoice, TaskChoice
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.store.origin import Origin
from robustbench_rl.store.weights import stamp

COLLECTOR = "collecting agent"
ORIGIN = "robustbench-rl.json"
"""In a collected dataset's folder."""
STEPS_PER_SECOND = 5_000  # roughly, in MuJoCo on one core

_COLLECTORS: WeakKeyDictionary[TaskChoice, AgentChoice | None] = WeakKeyDictionary()


def collector(task: TaskChoice) -> AgentChoice | None:
    """The agent of the task's recipe. None if it is not to be had, which stored weights and data do not need."""
    if task not in _COLLECTORS:
        _COLLECTORS[task] = None
        if isinstance(recipe := task.built.dataset, Recipe):
            with suppress(InputError):
                spec = parse(recipe.agent)[0]
                agent: AgentChoice = Component.resolve(
                    installed().find(AgentPlugin, spec.name), next(spec.sweep()), task.built
                )
                fingerprint(agent)
                _COLLECTORS[task] = agent
    return _COLLECTORS[task]


def dataset_origin(task: TaskChoice, agent: AgentChoice | None) -> Origin:
    """Of the episodes that this agent would collect today."""
    parts = {"task": task, **({COLLECTOR: agent} if agent else {})}
    return Origin(
        configs={COLLECTOR: agent.training_values} if agent else {},
        revisions={role: part.plugin.revision for role, part in parts.items()},
        code={role: code for role, part in parts.items() if (code := fingerprint(part).code.sha256)},
    )


def outdated(folder: Path, now: Origin) -> str | None:
    """Why the dataset in this folder would not be collected today."""
    return now.change_since(Origin.read(folder / ORIGIN)) if (folder / ORIGIN).exists() else None


def set_aside(folder: Path, now: Origin, warn: Callable[[str], None]) -> bool:
    """Whether it was outdated. Minari passes over a name that starts with a dot."""
    if reason := outdated(folder, now):
        kept = folder.rename(folder.with_name(f".stale-{stamp()}-{folder.name}"))
        warn(f"the dataset {folder} is stale, because {reason}. It is kept as {kept.name}, and collected again.")
    return bool(reason)


def to_collect(task: TaskChoice) -> Recipe | None:
    """The recipe of the task's dataset, unless that is there."""
    if not isinstance(recipe := task.built.dataset, Recipe):
        return None
    # Minari's own function for this creates the folder, which a dry run must not.
    folder = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari/datasets"), recipe.id)
    return None if folder.exists() and not outdated(folder, dataset_origin(task, collector(task))) else recipe
