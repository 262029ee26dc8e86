"""A task's lists of attacks, as results record them, so that they can be ranked with no plugin at hand."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AttackPlugin, Task
from robustbench_rl.registry.component import Component, attack_specs
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import Spec, parse
from robustbench_rl.store.schema import TrackLists


def _canonical(attacks: Iterable[str], task: Task) -> list[str]:
    def swept(spec: Spec) -> list[str]:
        plugin = installed().find(AttackPlugin, spec.name)
        sweeps = (each.sweep() for each in attack_specs(plugin, spec, task))
        return [Component.resolve(plugin, given, task).spec for sweep in sweeps for given in sweep]

    return ["+".join(links) for text in attacks for links in product(*map(swept, parse(text, chain=True)))]


@lru_cache(maxsize=64)
def standard_attacks(task: Task) -> list[str]:
    return _canonical(task.standard_attacks, task)


@lru_cache(maxsize=64)
def track_lists(task: Task) -> TrackLists:
    keys = "," if ":" in task.adversary else ":"
    rungs = _canonical((f"{task.adversary}{keys}eps={eps!r}" for eps in task.ladder), task)
    if len(rungs) != len(task.ladder):
        raise InputError(f"the adversary of {task.env_id} must be one attack, not '{task.adversary}'")
    return TrackLists(
        noise=_canonical(task.noise_attacks, task),
        ladder=dict(zip(rungs, task.ladder, strict=True)),
        radii=[*task.radii],
        episodes=task.episodes,
    )
