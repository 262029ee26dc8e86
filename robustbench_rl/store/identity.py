"""What makes two results the same cell, or two cells the same victim."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robustbench_rl.files import digest

TASK_FILES = "task:"
"""Goes before the names of a task's files, where another component of the cell has the task's name."""
SOURCE_CODE = "source-code"
"""The key under which a result's files hold the hash of a component's code."""


@dataclass(frozen=True, kw_only=True)
class VictimIdentity:
    """What was attacked: the same for all cells of one agent and defense, at the same revisions and weights."""

    agent: str
    defense: str
    revisions: str
    weights: tuple[str, ...]
    files: tuple[str, ...]

    @property
    def recipe(self) -> tuple[str, ...]:
        """What the training seeds of one method have in common."""
        return self.revisions, *self.files


@dataclass(frozen=True, kw_only=True)
class CellIdentity:
    """All that must match for a stored result to be reused. It is known before the cell runs."""

    kind: str
    task: str
    agent: str
    defense: str
    attack: str
    revisions: Mapping[str, Any]
    protocol: str
    seed: int
    episodes: int
    live: str | None
    band: tuple[str, float] | None
    """A certificate's band and confidence. Radii and target only choose which points of one curve are listed."""
    weights: tuple[str, ...]
    files: Mapping[str, str]
    attacker: tuple[str | None, ...] | None
    """A trained attack's key, the hash of its weights, and an ensemble's winner."""
    configs: Mapping[str, Any]
    """These are in no hash, so that a component can gain a key. `shares_defaults` compares them."""

    @property
    def slot(self) -> str:
        """A hash of what was asked for."""
        specs = [self.kind, self.task, self.agent, self.defense, self.attack]
        asked = digest([*specs, self.revisions, self.protocol, self.seed, self.episodes, self.live])
        return digest([asked, *self.band]) if self.band else asked

    @property
    def key(self) -> str:
        """A hash of that, and of the weights and files that answered it."""
        return digest([self.slot, self.weights, self.files, *(self.attacker or ())])

    def shares_defaults(self, wanted: "CellIdentity") -> bool:
        """Whether each key that this stored cell knows has the same value in a request for it."""
        now = _keys(wanted.configs)
        return all(digest(now.get(key, value)) == digest(value) for key, value in _keys(self.configs).items())


def _keys(configs: Mapping[str, Any]) -> dict[tuple[str, int, str], Any]:
    roles = {role: part if isinstance(part, list) else [part] for role, part in configs.items()}
    return {(role, i, key): each[key] for role in roles for i, each in enumerate(roles[role]) for key in each}
