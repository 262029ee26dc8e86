"""Which cells a track has on a task."""

from typing import Any, Literal

from robustbench_rl.plugin import Task
from robustbench_rl.registry.specs import names, parse, spell
from robustbench_rl.spec.catalog import NOTHING, Catalog
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.store.lists import track_lists

TrackName = Literal["noise", "adversary", "certified", "standard"]
LADDER_EPISODES = 100  # near its breaking point, a victim's returns are all or nothing
MOST_GROWTH = 5  # times the task's own count, which is low where episodes are dear


def ladder(task: Task, catalog: Catalog) -> list[AttackChoice]:
    return [attack for spec in track_lists(task).ladder for attack in catalog.attacks(spec, task)]


def attacks(track: TrackName | None, task: Task, catalog: Catalog) -> list[tuple[AttackChoice, int]]:
    """Each with its rung on the ladder, counted from 1, or else 0. With no track, they are the whole verdict's."""
    specs = {
        None: (NOTHING, *task.noise_attacks, *task.standard_attacks),
        "noise": (NOTHING, *task.noise_attacks),
        "standard": task.standard_attacks,
    }
    found = [(attack, 0) for spec in specs.get(track, (NOTHING,)) for attack in catalog.attacks(spec, task)]
    rungs = ladder(task, catalog) if track in (None, "adversary") else []
    return found + [(attack, rung) for rung, attack in enumerate(rungs, 1)]


def named(choice: Any, task: Task, catalog: Catalog) -> list[tuple[AttackChoice, int]]:
    """The same for an attack that was asked for. The task's adversary with no `eps` stands for its whole ladder."""
    links = parse(choice, chain=True) if isinstance(choice, str) else []
    if len(links) != 1 or links[0].name != names(task.adversary)[0] or "eps" in links[0].values:
        return [(attack, 0) for attack in catalog.attacks(choice, task)]
    (spec,), (usual,) = links, parse(task.adversary)
    keys = {key: values[0] for key, values in usual.values.items()}
    ladders = ([spell(spec.name, keys | given | {"eps": eps}) for eps in task.ladder] for given in spec.sweep())
    rungs = [(catalog.attacks(text, task)[0], rung) for each in ladders for rung, text in enumerate(each, 1)]
    return [*named(NOTHING, task, catalog), *rungs]


def to_train(choice: Any, task: Task, catalog: Catalog) -> list[AttackChoice]:
    """One search serves a whole ladder, so its top rung stands for the others."""
    found = named(choice, task, catalog)
    return [attack for attack, rung in found if rung == found[-1][1]]


def episodes(track: TrackName | None, task: Task) -> int:
    more = min(LADDER_EPISODES, MOST_GROWTH * task.episodes) if track == "adversary" else 0
    return max(task.episodes, more)
