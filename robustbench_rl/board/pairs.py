"""Which victim of an old folder each victim of a new one is compared with."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from robustbench_rl.board.entries import Replicate
from robustbench_rl.errors import InputError
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import names
from robustbench_rl.store.naming import with_labels_shared
from robustbench_rl.store.schema import Result


@dataclass(frozen=True, eq=False)
class Version:
    """One agent and defense on one task, with the weights and files that were scored last."""

    latest: Result
    results: Sequence[Result]
    stale: int
    """How many results of the same specs are left out, because they had other weights or files."""

    @property
    def label(self) -> str:
        return f"{self.latest.agent} + {self.latest.defense} on {self.latest.task}"

    @property
    def setting(self) -> tuple[str, str]:
        return self.latest.environment, self.latest.protocol

    @cached_property
    def cells(self) -> Replicate:
        return Replicate(runs=grouped(self.results, lambda result: result.attack))


def versions(results: Iterable[Result]) -> list[Version]:
    runs = with_labels_shared([each for each in results if each.kind == "run"])
    victims = grouped(runs, lambda each: (each.task, each.agent, each.defense, each.protocol)).values()
    return [_latest(each) for each in victims if any(result.status != "skipped" for result in each)]


def _latest(results: Sequence[Result]) -> Version:
    """A failure counts as the latest too, so that older scores never stand in for a checkpoint that does not run."""
    tried = [each for each in results if each.status != "skipped"]
    latest = max(tried, key=lambda each: each.provenance.created)
    stale = [each for each in tried if each.victim_identity != latest.victim_identity or each.conflicts(latest)]
    left_out = {*map(id, stale)}
    found = Version(latest, [each for each in results if id(each) not in left_out], len(stale))
    if any(each.provenance.created == latest.provenance.created for each in stale):
        raise InputError(f"two versions of {found.label} were scored in the same second. Give each its own folder")
    return found


# From the closest likeness to the loosest.
_LIKENESSES: tuple[Callable[[Result], Hashable], ...] = (
    lambda each: (each.task, each.agent, each.defense),
    lambda each: (each.agent, each.defense),
    lambda each: (each.labels.get("agent", id(each)), each.defense),
    lambda each: (names(each.agent), each.defense),
    lambda each: (names(each.agent), names(each.defense)),
    lambda each: each.defense,
    lambda each: None,
)
SAME_KIND = 3
"""The likeness at which an old victim may have several successors: checkpoints of one kind, behind one defense."""


def predecessors(old: Sequence[Version], new: Sequence[Version]) -> dict[Version, Version]:
    """For each new victim that has one, the old one on its task that is most like it."""
    found: dict[Version, Version] = {}
    for level, likeness in enumerate(_LIKENESSES):
        before = _alike(old, likeness)
        for key, successors in _alike([each for each in new if each not in found], likeness).items():
            free = [each for each in before.get(key, ()) if each not in found.values()]
            if not (candidates := free or (before.get(key, []) if level == SAME_KIND else [])):
                continue
            if len(candidates) > 1 or (level > SAME_KIND and len(successors) > 1):
                raise InputError(
                    f"it is not clear which to compare: the old folder has {_listed(candidates)}, and the new one has "
                    f"{_listed(successors)}. Keep one agent in each folder, or give each pair one label="
                )
            found |= dict.fromkeys(successors, candidates[0])
    return {each: found[each] for each in new if each in found}


def _alike(victims: Sequence[Version], likeness: Callable[[Result], Hashable]) -> dict[Hashable, list[Version]]:
    return grouped(victims, lambda each: (each.setting, likeness(each.latest)))


def _listed(victims: Sequence[Version]) -> str:
    return " and ".join(each.label for each in victims)
