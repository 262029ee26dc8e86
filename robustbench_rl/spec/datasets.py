"""What can be told of a task's dataset without opening it."""

import os
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, Recipe
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.spec.choices import AgentChoice, TaskChoice
from robustbench_rl.spec.fingerprints import changed_file, fingerprint
from robustbench_rl.store.origin import Origin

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


def outdated(folder: Path, task: TaskChoice, agent: AgentChoice | None) -> str | None:
    """Why the dataset in this folder would not be collected today."""
    then = Origin.read(folder / ORIGIN) if (folder / ORIGIN).exists() else Origin()
    path = changed_file(then.opened, [task, agent or task], missing=False)
    return f"{path} has changed" if path else dataset_origin(task, agent).change_since(then)


def to_collect(task: TaskChoice) -> Recipe | None:
    """The recipe of the task's dataset, unless that is there."""
    if not isinstance(recipe := task.built.dataset, Recipe):
        return None
    # Minari's own function for this creates the folder, which a dry run must not.
    folder = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari/datasets"), recipe.id)
    return None if folder.exists() and not outdated(folder, task, collector(task)) else recipe
