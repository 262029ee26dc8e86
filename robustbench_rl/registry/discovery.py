"""Finding the installed plugins. One that is broken is reported, and the others still load."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

import pluggy

from robustbench_rl.errors import InputError, describe, hint
from robustbench_rl.plugin import AgentPlugin, AttackPlugin, DefensePlugin, TaskPlugin, TrainConfig
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.plugin.hooks import GROUP, Hooks
from robustbench_rl.registry.packages import Release
from robustbench_rl.registry.specs import NAME
from robustbench_rl.registry.user_code import opened, ownership

P = TypeVar("P", bound=Plugin)

OURS = "robustbench-rl"
KINDS: dict[str, type[Plugin]] = {
    "tasks": TaskPlugin,
    "agents": AgentPlugin,
    "defenses": DefensePlugin,
    "attacks": AttackPlugin,
}
_HOOKS: dict[str, type[Any]] = {f"register_{plural}": kind for plural, kind in KINDS.items()} | {"register_zoo": Path}


@dataclass
class Registry:
    packages: dict[Plugin, str] = field(default_factory=dict)
    """Every component, with the name of the package that it came from."""
    zoos: list[Path] = field(default_factory=list)
    bundled_zoos: list[Path] = field(default_factory=list)
    releases: dict[str, Release] = field(default_factory=dict)
    """By the name of each package that is not ours."""
    problems: list[str] = field(default_factory=list)
    homes: dict[Plugin, str] = field(default_factory=dict)
    """For each component that is not ours: the module that registered it."""
    owners: dict[str, opened.Owner] = field(default_factory=lambda: {"robustbench_rl": "ours"})
    """By the top-level package of each plugin."""
    imported: dict[str, object] = field(default_factory=dict)
    """The `__spec__` of each module of the other plugins. Reloading a module replaces it."""

    def owner(self, module: str, file: str) -> opened.Owner:
        return ownership.owner(self.owners, module, file)

    def all(self, kind: type[P]) -> dict[str, P]:
        return {plugin.name: plugin for plugin in self.packages if isinstance(plugin, kind)}

    def find(self, kind: type[P], name: str) -> P:
        plugins = self.all(kind)
        if name not in plugins:
            raise InputError(f"unknown {kind.kind} '{name}'. {hint(name, plugins)}")
        return plugins[name]


@cache
def installed() -> Registry:
    registry = Registry()
    # The first to take a name keeps it. Ours go first, so installing a package never changes a spec's meaning.
    for entry in sorted(entry_points(group=GROUP), key=lambda e: (_package(e) != OURS, _package(e))):
        try:
            problems = list(_register(registry, entry))
        except (Exception, SystemExit) as error:
            problems = [f"could not be loaded: {describe(error)}"]
        registry.problems += [f"plugin '{entry.name}' of package '{_package(entry)}' {p}" for p in problems]
    others = (name for name in [*sys.modules] if registry.owners.get(name.partition(".")[0]) == "user")
    registry.imported = {name: _spec(name) for name in others}
    return registry


def rediscover() -> None:
    """Ask the plugins for their components again, if any has been reloaded since they were asked."""
    if any(_spec(name) is not spec for name, spec in installed().imported.items()):
        installed.cache_clear()


def _spec(name: str) -> object:
    return getattr(sys.modules.get(name), "__spec__", None)


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _register(registry: Registry, entry: EntryPoint) -> Iterable[str]:
    """Add one plugin's components, and yield what is wrong with it."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    ours = _package(entry) == OURS
    registry.owners.setdefault(entry.module.partition(".")[0], "ours" if ours else "user")
    if not ours:
        registry.releases[_package(entry)] = Release.of(entry.dist) if entry.dist else Release()
        opened.watch(registry.owner)
    module = entry.load()
    manager.register(module)
    callers = manager.get_hookcallers(module) or []
    if not callers:
        yield "has no function marked with @hookimpl"
    for caller in callers:
        kind = _HOOKS.get(caller.name)
        if kind is None:
            yield f"has an unknown hook '{caller.name}'. {hint(caller.name, _HOOKS)}"
            continue
        for item in (item for items in caller() for item in items):
            if not isinstance(item, kind):
                yield f"returned {type(item).__name__} from {caller.name}, not {kind.__name__}"
            elif isinstance(item, Path):
                registry.zoos.append(item)
                registry.bundled_zoos += [item] if ours else []
            elif fault := _fault(registry, item):
                yield f"has its {item.kind} '{item.name}' ignored: {fault}"
            else:
                registry.packages[item] = _package(entry)
                if not ours:
                    registry.homes[item] = entry.module


def _fault(registry: Registry, plugin: Plugin) -> str | None:
    if not NAME.fullmatch(plugin.name):
        return "a name starts with a letter, and has only lower-case letters, digits, '-' and '_'"
    if owner := registry.all(type(plugin)).get(plugin.name):
        return f"package '{registry.packages[owner]}' has taken that name"
    if getattr(plugin, "trainer", None) and not issubclass(plugin.config, TrainConfig):
        return "it has a trainer, so its config must extend TrainConfig"
    return None
