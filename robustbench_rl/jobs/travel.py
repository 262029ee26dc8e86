"""How a job gets to its worker: as specs, which the worker resolves through its own plugins."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from robustbench_rl.errors import ComponentError
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import spell
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.choices import AttackChoice, TaskChoice
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.weights import Weights

locate: ContextVar[Callable[[Path], Path]] = ContextVar("locate", default=Path)
"""From the path of a file where a job was made to its path where the job runs."""


def paths(parts: Iterable[Component[Any]], weights: Iterable[Weights | None] = ()) -> list[Path]:
    """The files and folders that must travel too."""
    files = [path for part in parts for path in part.paths.values()]
    return [*(each.folder for each in weights if each), *files]


def arrived(weights: Weights) -> Weights:
    return replace(weights, folder=locate.get()(weights.folder))


class _Packed(NamedTuple):
    kind: str
    name: str
    revision: int
    chosen: Mapping[str, Any]
    files: Mapping[str, Path]
    hashes: Mapping[str, str]
    code: Mapping[str, str]
    """The hash of each of the user's modules."""


@dataclass(frozen=True)
class Parcel:
    """Components as plain data."""

    parts: list[_Packed]

    @classmethod
    def of(cls, parts: Iterable[Component[Any]]) -> "Parcel":
        def pack(part: Component[Any]) -> _Packed:
            plugin, taken = part.plugin, fingerprint(part)
            return _Packed(
                plugin.kind, plugin.name, plugin.revision, part.chosen, part.paths, taken.files, taken.code.hashes
            )

        return cls([*map(pack, parts)])

    def spec(self, kind: str) -> str:
        return "+".join(
            spell(part.name, {**part.chosen, **{key: str(locate.get()(path)) for key, path in part.files.items()}})
            for part in self.parts
            if part.kind == kind
        )

    def task(self, catalog: Catalog) -> TaskChoice:
        return only(catalog.tasks(self.spec("task")), "task")

    def victim(self, catalog: Catalog) -> VictimSpec:
        return catalog.victim(self.task(catalog), self.spec("agent"), self.spec("defense"))

    def pairing(self, catalog: Catalog) -> tuple[VictimSpec, AttackChoice]:
        victim = self.victim(catalog)
        attack = only(catalog.attacks(self.spec("attack"), victim.task.built), "attack")
        self.require_same([*victim.parts, attack])
        return victim, attack

    def require_same(self, parts: Iterable[Component[Any]]) -> None:
        for sent, part in zip(self.parts, parts, strict=True):
            if (found := part.plugin.revision) != sent.revision:
                raise ComponentError(f"a worker has revision {found} of {sent.kind} '{sent.name}', not {sent.revision}")
            # Which modules count as the user's own depends on how they were installed, so only their contents matter.
            here = fingerprint(part)
            edited = [name.lstrip("/") for name, code in here.code.hashes.items() if sent.code.get(name, code) != code]
            if edited or here.files != sent.hashes:
                what = f"the code in {edited[0]}" if edited else f"a file of {part.spec}"
                raise ComponentError(f"{what} changed while it was being scored, or differs on its worker")
