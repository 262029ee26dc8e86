"""Results that rest on plugins, weights or files which the project does not hold."""

from functools import cached_property

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import BLIND, AgentPlugin, Threat
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.packages import absent_plugins, outside_plugins, plugin_named
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card
from robustbench_rl.store.identity import SOURCE_CODE
from robustbench_rl.store.schema import Result


class Holdings:
    """What the project itself holds, whatever else is installed or cached on this machine."""

    @cached_property
    def _cards(self) -> list[Card]:
        return [Card.read(folder / store.CARD) for folder in store.folders(installed().bundled_zoos)]

    @cached_property
    def _hashes(self) -> set[str]:
        return {card.sha256[store.WEIGHTS] for card in self._cards}

    def holds(self, key: str) -> bool:
        return any(card.key == key for card in self._cards)

    def as_filed(self, result: Result) -> Result:
        """Without its labels, and with a list of what it needs from elsewhere."""
        made = result.provenance
        recorded = {(each.kind, each.name) for each in made.plugins}
        # An older result records no package, and today's version need not be the one that scored it.
        plugins = made.plugins + [
            each.model_copy(update={"version": None, "source": None})
            for each in outside_plugins(result)
            if (each.kind, each.name) not in recorded
        ]
        needs = [f"the package {each.package}" for each in plugins]
        needs += [f"the weights of {w.defense or w.agent}" for w in made.weights if w.sha256 not in self._hashes]
        needs += [f"the weights of {result.attack}"] if made.attacker and not self.holds(made.attacker.key) else []
        needs += [f"the files of {name.partition('.')[0]}" for name in made.files if not (plugins and _is_code(name))]
        return result.labelled({}).noting(plugins=plugins, elsewhere=[*dict.fromkeys(needs)])


def _is_code(name: str) -> bool:
    return name.endswith(f".{SOURCE_CODE}")


def may_be_absent(result: Result, role: str | None = None) -> bool:
    """Whether a package or file from elsewhere can explain why the cell, or one component, cannot be rebuilt here."""
    prefix = f"{getattr(result, role).partition(':')[0]}." if role else ""
    files = (name for name in result.provenance.files if name.startswith(prefix) and not _is_code(name))
    return any(files) or any(role in (None, each.kind) for each in absent_plugins(result))


def partial_differences(result: Result, task: TaskChoice, catalog: Catalog) -> str | None:
    """For a cell that cannot be rebuilt: what it claims, and those of its components that are here say otherwise."""
    made, built = result.provenance, task.built
    absent = {(each.kind, each.name) for each in absent_plugins(result)}
    standard = [each.spec for text in built.standard_attacks for each in catalog.attacks(text, built)]
    claims: dict[str, tuple[object, object]] = {
        "task": (task.spec, result.task),
        "env id": (built.env_id, made.env_id),
        "references": (built.references, made.references),
        "standard attacks": (standard, made.standard_attacks),
    }
    for role in ("task", "agent", "defense", "attack"):
        revisions = result.revisions.get(role)
        for place, link in enumerate(parse(getattr(result, role), chain=role == "defense")):
            if not (plugin := plugin_named(role, link.name)):
                if (role, link.name) not in absent:
                    raise InputError(f"unknown {role} '{link.name}', and it records no package for that. Install it")
                continue
            claimed = revisions[place : place + 1] if isinstance(revisions, list) else [revisions]
            claims[f"revision of {link.name}"] = [plugin.revision], claimed
            if isinstance(plugin, AgentPlugin) and not callable(plugin.offers):
                claims["blind"] = BLIND in plugin.offers, made.blind
    if not may_be_absent(result, "attack"):
        attack = only(catalog.attacks(result.attack, built), "attack")
        threat = result.threat.model_dump(include={*Threat.model_fields})
        claims["threat"] = attack.plugin.threat(attack.config).model_dump(), threat
    wrong = next((name for name, (right, claimed) in claims.items() if right != claimed), None)
    return wrong and f"its {wrong} should be {claims[wrong][0]}, not {claims[wrong][1]}"
