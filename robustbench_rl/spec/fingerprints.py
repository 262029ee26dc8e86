"""Hashes of everything of the user's that a component depends on: files, what inspection finds, and code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from robustbench_rl.errors import ComponentError, InputError, describe
from robustbench_rl.plugin import AgentPlugin, BuildContext, InspectContext
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.user_code.opened import recording, sha256
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.source_code import SourceCode, source_code
from robustbench_rl.store.identity import SOURCE_CODE


@dataclass(frozen=True)
class Fingerprint:
    files: dict[str, str]
    """Of the files that the config names, with the hashes that the task or the agent's `inspect` adds."""
    code: SourceCode
    warnings: Sequence[str] = ()
    offers: Sequence[str] = ()
    """These two are what else the agent's `inspect` found."""

    @property
    def hashes(self) -> dict[str, str]:
        """As results record them. Code that is among the files already needs no hash of its own."""
        if self.code.sha256 is None or self.code.is_covered_by(self.files.values()):
            return self.files
        return self.files | {SOURCE_CODE: self.code.sha256}


# Each request resolves its own components, so nothing is remembered from one request to the next.
_TAKEN: WeakKeyDictionary[Component[Any], Fingerprint] = WeakKeyDictionary()


def fingerprint(part: Component[Any]) -> Fingerprint:
    """As it was when first asked for. This refuses a file that does not fit, and code that is outdated in memory."""
    if part not in _TAKEN:
        files, code, warnings, offers = part.files, _code(part), list[str](), list[str]()
        if isinstance(part.plugin, AgentPlugin) and part.plugin.inspect:
            files = files | _inspect(part, warnings.append, offers.append)
            code = _code(part)  # it may have put folders on the path
        _TAKEN[part] = Fingerprint(files, code, warnings, offers)
    return _TAKEN[part]


def adopt(part: Component[Any], files: Mapping[str, str], modules: Mapping[str, str]) -> None:
    """On a worker: refuse a component whose files or code are not those that were sent, and go by those hashes.

    Which modules count as the user's own depends on how they were installed, so only their contents are compared.
    """
    here = fingerprint(part)
    edited = [name.lstrip("/") for name, code in here.code.hashes.items() if modules.get(name, code) != code]
    if edited or here.files != files:
        what = f"the code in {edited[0]}" if edited else f"a file of {part.spec}"
        raise ComponentError(f"{what} changed while it was being scored, or differs on its worker")
    _TAKEN[part] = replace(here, code=replace(here.code, hashes=modules))


def opened_by(parts: Iterable[Component[Any]]) -> dict[str, str]:
    """The hashes of the other files that these components' own code has read in this process."""
    return dict(sorted(item for part in parts for item in fingerprint(part).code.opened(part.reads).items()))


def changed_file(opened: Mapping[str, str], parts: Sequence[Component[Any]], *, missing: bool) -> str | None:
    """The first of those files that now differs or, if that counts, is missing."""
    for name, then in opened.items():
        module, _, rest = name.partition(":")
        folders = filter(None, (fingerprint(part).code.folder(module) for part in parts))
        path = next((folder / rest for folder in folders if (folder / rest).is_file()), None)
        if sha256(path) != then if path else missing:
            return str(path or rest)
    return None


def _inspect(agent: Component[Any], warn: Callable[[str], None], offer: Callable[[str], None]) -> dict[str, str]:
    """The hashes that an agent's `inspect` returns. Whatever goes wrong there is bad input."""
    import torch

    from robustbench_rl.sim.rollout import isolated

    assert agent.task
    try:
        with isolated(torch.device("cpu")), recording(agent.reads):
            torch.manual_seed(0)
            context = InspectContext(task=agent.task, config=agent.config, warn=warn, offer=offer)
            return dict(load(agent.plugin.inspect)(context) or {})
    except (Exception, SystemExit) as error:
        raise InputError(f"agent '{agent.plugin.name}': {describe(error)}") from error


def _code(part: Component[Any]) -> SourceCode:
    roots: Any = []
    if part.plugin.sources:
        task = part.built if isinstance(part, TaskChoice) else part.task
        assert task
        try:
            named = load(part.plugin.sources)(BuildContext(task=task, config=part.config))
            roots = [named] if isinstance(named, str) else [*named]
        except Exception as error:
            raise InputError(f"{part.plugin.kind} '{part.plugin.name}': {describe(error)}") from error
    return source_code(roots, installed().homes.get(part.plugin))
