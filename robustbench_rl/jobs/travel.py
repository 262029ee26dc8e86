"""How a job gets to its worker: as the plain values that were resolved here. No spec is read a second time."""

import io
import pickle
import uuid
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from robustbench_rl.errors import ComponentError, describe
from robustbench_rl.jobs.job import Done, Job
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import KINDS, installed
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import AttackChoice, TaskChoice, choice_of
from robustbench_rl.spec.fingerprints import adopt, fingerprint
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.spec.victims import VictimSpec

KEPT_COMPONENTS = 256

_TOKENS: WeakKeyDictionary[Component[Any], str] = WeakKeyDictionary()
_ARRIVED: dict[str, Component[Any]] = {}


class _Sent(NamedTuple):
    token: str
    """The same in every job of a request, so that a worker builds each task and model once."""
    kind: str
    name: str
    revision: int
    values: Mapping[str, Any]
    pinned: frozenset[str]
    task: TaskChoice | None
    files: Mapping[str, str]
    modules: Mapping[str, str]


def pack(job: Job[Any]) -> tuple[bytes, list[Path]]:
    """The job, and the files and folders that it reads."""
    paths: list[Path] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            paths.extend([value] if isinstance(value, Path) else [])
            return str(value) if isinstance(value, Path) else None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, AttackChoice) and value.chain:
                return AttackChoice.joined, (value.chain,)
            if isinstance(value, Component):
                return _arrive, (_send(value),)
            if isinstance(value, Cell | VictimSpec | Trainable):  # without what they have worked out since
                return _remake, (type(value), {each.name: getattr(value, each.name) for each in fields(value)})  # type: ignore[arg-type]
            return NotImplemented

    Packer(packed := io.BytesIO()).dump(job)
    return packed.getvalue(), [*dict.fromkeys(paths)]


def perform(packed: bytes, locate: Callable[[str], Path] = Path) -> Done[Any]:
    """`locate` goes from a file's path where the job was made to its path here."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, path: str) -> Path:
            return locate(path)

    try:
        return Unpacker(io.BytesIO(packed)).load().run()
    except Exception as error:
        return Done(reason=describe(error))


def _remake(kind: type[Any], values: Mapping[str, Any]) -> Any:
    return kind(**values)


def _send(part: Component[Any]) -> _Sent:
    plugin, taken, token = part.plugin, fingerprint(part), _TOKENS.setdefault(part, uuid.uuid4().hex)
    task = TaskChoice.behind(part.task) if part.task else None
    about = plugin.kind, plugin.name, plugin.revision
    return _Sent(token, *about, dict(part.config), part.pinned, task, taken.files, taken.code.hashes)


def _arrive(sent: _Sent) -> Component[Any]:
    part = _ARRIVED[sent.token] = _ARRIVED.pop(sent.token) if sent.token in _ARRIVED else _unpacked(sent)
    if len(_ARRIVED) > KEPT_COMPONENTS:
        del _ARRIVED[next(iter(_ARRIVED))]
    return part


def _unpacked(sent: _Sent) -> Component[Any]:
    plugin = installed().find(KINDS[f"{sent.kind}s"], sent.name)
    if plugin.revision != sent.revision:
        raise ComponentError(
            f"a worker has revision {plugin.revision} of {sent.kind} '{sent.name}', not {sent.revision}"
        )
    config, task = plugin.config.model_validate(sent.values), sent.task.built if sent.task else None
    part = choice_of(plugin)(plugin, config, task, pinned=sent.pinned)
    adopt(part, sent.files, sent.modules)
    return part
