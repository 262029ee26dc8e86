"""Finding a cell's stored results. They go by resolved values, so neither a default nor a spelling matters."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.files import digest
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import names
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.fingerprints import changed_file, fingerprint
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.commands import repeating
from robustbench_rl.store.origin import differ
from robustbench_rl.store.results import ResultStore
from robustbench_rl.store.schema import Result
from robustbench_rl.version import versions


class StoredCells:
    """A folder of results as it was when each kind of cell was first looked for."""

    def __init__(self, folder: Path, warn: Callable[[str], None], trace: bool = False, rerun: bool = False) -> None:
        self.store, self._trace, self._rerun = ResultStore(folder, warn), trace, rerun
        self._slots: dict[object, defaultdict[str, dict[Path, Result]]] = {}
        self._identities: dict[object, dict[str, Any]] = {}

    def scored(self, cell: Cell, blank: Result) -> Result | None:
        """The stored scores for what `blank` describes, under its specs and with its task's present lists."""
        found = [each for each in self._slot(cell, blank).values() if _answers(each, blank, cell)]
        if not found:
            return None
        stored = max(found, key=lambda each: each.provenance.created).model_copy(update=blank.specs)
        if isinstance(stored, Certificate) and isinstance(blank, Certificate):
            stored = stored.answering(blank)
        today = {name: getattr(blank.provenance, name) for name in ("family", "horizon", "standard_attacks", "tracks")}
        return stored.noting(**today, command=repeating(stored))

    def serves(self, cell: Cell, stored: Result) -> bool:
        return not self._rerun and (stored.trace is not None or not self.traces(cell, None))

    def traces(self, cell: Cell, stored: Result | None) -> bool:
        """Whether the cell's first episode is to be kept. It is if the result that it replaces has it."""
        return bool(stored and stored.trace) or (self._trace and "vector-observations" in cell.victim.task.built.offers)

    def clear_gaps(self, cell: Cell, blank: Result) -> None:
        """A skip or failure is kept only until the cell has scores."""
        for path, old in self._slot(cell, blank).items():
            if not old.returns:
                path.unlink(missing_ok=True)

    def save(self, cell: Cell, result: Result) -> None:
        """It replaces the cell's skips and failures and, if it has scores, those that came from the same inputs."""
        stored, scored = self._slot(cell, result), bool(result.returns)
        replaced = [path for path, old in stored.items() if not old.returns or (scored and _answers(old, result, cell))]
        self.store.save(result, replaced)

    def _slot(self, cell: Cell, wanted: Result) -> dict[Path, Result]:
        """What is stored for the same request, whatever answered it."""
        kind = (cell.victim.task, wanted.kind, *map(names, wanted.specs.values()))
        if kind not in self._slots:
            self._slots[kind] = defaultdict(dict)
            specs = wanted.specs | ({} if wanted.kind == "run" else {"attack": wanted.kind})
            for path, stored in self.store.named(**specs).items():
                if kind[1:] == (stored.kind, *map(names, stored.specs.values())):
                    with suppress(InputError, LookupError, ValueError, AttributeError):  # its keys no longer fit
                        self._slots[kind][self._key(cell, stored)][path] = stored
        return self._slots[kind][self._key(cell, wanted)]

    def _key(self, cell: Cell, result: Result) -> str:
        configs = result.configs
        attacks = configs["attack"] if isinstance(configs["attack"], list) else [configs["attack"]]
        values: list[Any] = [configs["task"], configs["agent"], *configs["defense"], *attacks]
        return digest([result.settings, [self._identity(*pair) for pair in zip(cell.parts, values, strict=True)]])

    def _identity(self, like: Component[Any], values: dict[str, Any]) -> dict[str, Any]:
        if (key := (like.plugin, like.task, repr(values))) not in self._identities:
            self._identities[key] = Component.recorded(like.plugin, values, like.task).identity
        return self._identities[key]


def _answers(stored: Result, wanted: Result, cell: Cell) -> bool:
    """Whether it has scores, and nothing that they depended on has changed. A dry run has no replay to compare."""
    then, now = stored.provenance, wanted.provenance
    if not stored.returns or stored.inputs != wanted.inputs:
        return False
    if cell.victim.task.built.clips_actions and "actions-out-of-bounds" in stored.flags:  # it was scored unclipped
        return False
    if then.opened is None:
        return not any(fingerprint(part).code.hashes for part in cell.parts)
    replayed = now.replay is None or not differ(then.replay or [], now.replay)
    return replayed and not changed_file(then.opened, cell.parts, missing=True)


def other_conditions(stored: Result, device: str | None) -> str | None:
    """What differs from today, and changes only a reused cell's rounding. `device` is None if it is not known."""
    then, now = stored.provenance, versions(())
    changes = [
        f"{name} {then.versions[name]} (now {now[name]})"
        for name in ("torch", "numpy")
        if then.versions.get(name, now[name]) != now[name]
    ]
    if device and then.device not in (None, device):
        changes.append(f"the device {then.device} (now {device})")
    return f"scored with {', '.join(changes)}" if changes else None
