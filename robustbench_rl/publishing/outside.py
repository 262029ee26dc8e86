"""Results that rest on plugins, weights or files which the project does not hold."""

import re
from functools import cached_property

from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.packages import absent_plugins, outside_plugins
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card
from robustbench_rl.store.identity import SOURCE_CODE
from robustbench_rl.store.schema import Result


class Holdings:
    """The weights that the project itself holds, whatever else is installed or cached on this machine."""

    @cached_property
    def _hashes(self) -> set[tuple[str, str | None]]:
        """Attackers that have no weights of their own share a hash, so theirs go with their keys."""
        cards = (Card.read(folder / store.CARD) for folder in store.folders(installed().bundled_zoos))
        return {(card.sha256[store.WEIGHTS], card.key if card.attack else None) for card in cards}

    def as_filed(self, result: Result) -> Result:
        """Without its labels or the folders of this machine, and with a list of what it needs from elsewhere."""
        made = result.provenance
        recorded = {(each.kind, each.name) for each in made.plugins}
        # An older result records no package, and today's version need not be the one that scored it.
        plugins = made.plugins + [
            each.model_copy(update={"version": None, "source": None})
            for each in outside_plugins(result)
            if (each.kind, each.name) not in recorded
        ]
        needs = [f"the package {each.package}" for each in plugins]
        lacking = [used.defense or used.agent for used in made.weights if (used.sha256, None) not in self._hashes]
        if made.attacker and (made.attacker.sha256, made.attacker.key) not in self._hashes:
            lacking.append(result.attack)
        needs += [f"the weights of {spec}" for spec in lacking]
        needs += [f"the files of {name.partition('.')[0]}" for name in made.files if not (plugins and _is_code(name))]
        opened = made.opened and {re.sub(r":\.\./.*/", ":../", name): sha for name, sha in made.opened.items()}
        return result.labelled({}).noting(plugins=plugins, opened=opened, elsewhere=[*dict.fromkeys(needs)])


def is_unmarked(record: Result) -> bool:
    """Whether it has a label, or hides a need for a package or a file. Its weights may have left the zoo since."""
    made = record.provenance
    return bool(record.labels or ((made.plugins or made.files or outside_plugins(record)) and not made.elsewhere))


def _is_code(name: str) -> bool:
    return name.endswith(f".{SOURCE_CODE}")


def may_be_absent(result: Result, role: str | None = None) -> bool:
    """Whether a package or file from elsewhere can explain why the cell, or one component, cannot be rebuilt here."""
    prefix = f"{getattr(result, role).partition(':')[0]}." if role else ""
    files = (name for name in result.provenance.files if name.startswith(prefix) and not _is_code(name))
    return any(files) or any(role in (None, each.kind) for each in absent_plugins(result))
