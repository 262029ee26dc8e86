"""The packages behind the plugins that a result names."""

from collections.abc import Iterator
from contextlib import suppress

from robustbench_rl.errors import InputError
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.discovery import KINDS, OURS, installed
from robustbench_rl.registry.specs import CHAINED, parse
from robustbench_rl.store.schema import PluginUsed, Result

_BY_ROLE = {kind.kind: kind for kind in KINDS.values()}


def named(result: Result) -> Iterator[tuple[str, str]]:
    """The kind and name of each component, with the members of an ensemble."""
    members = result.provenance.attacker.members if result.provenance.attacker else []
    specs = [(role, getattr(result, role)) for role in _BY_ROLE] + [("attack", each.attack) for each in members]
    for role, spec in specs:
        with suppress(InputError):
            yield from ((role, link.name) for link in parse(spec, chain=role in CHAINED))


def plugin_named(kind: str, name: str) -> Plugin | None:
    return installed().all(_BY_ROLE[kind]).get(name)


def outside_plugins(result: Result) -> list[PluginUsed]:
    """Those that are installed here, and not bundled."""
    registry, found = installed(), []
    for kind, name in dict.fromkeys(named(result)):
        if (plugin := plugin_named(kind, name)) and (package := registry.packages[plugin]) != OURS:
            about = {"title": plugin.title, "summary": plugin.summary} | registry.releases[package]._asdict()
            found.append(PluginUsed(kind=kind, name=name, package=package, **about))
    return found


def absent_plugins(result: Result) -> list[PluginUsed]:
    """Those that the result records and names, and that are not installed here."""
    absent = {each for each in named(result) if not plugin_named(*each)}
    return [each for each in result.provenance.plugins if (each.kind, each.name) in absent]
