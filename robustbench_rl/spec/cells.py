"""One cell of a grid: a victim, an attack, and the episodes to score."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from robustbench_rl.plugin import Threat
from robustbench_rl.registry.component import Component
from robustbench_rl.spec.choices import AttackChoice, Protocol
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.identity import TASK_FILES


@dataclass(frozen=True, eq=False)
class Cell:
    victim: VictimSpec
    attack: AttackChoice
    protocol: Protocol
    seed: int
    episodes: int
    rung: int = 0
    """Its place on the ladder of a track, from 1. Any other cell has 0."""
    optional: bool = False
    """Whether it is skipped where its attacker may not be searched for, as the rungs of the whole verdict are."""

    @cached_property
    def specs(self) -> dict[str, Any]:
        return self.victim.specs | {"attack": self.attack.spec}

    @property
    def key(self) -> Hashable:
        """Two cells of one request with the same key are the same cell."""
        return self.victim.key, *(link.plugin for link in self.attack.links), self.attack.spec, *self.settings.values()

    @property
    def label(self) -> str:
        return "{agent} + {defense} under {attack} on {task}".format(**self.specs)

    @property
    def threat(self) -> Threat:
        return self.attack.threat

    @property
    def parts(self) -> list[Component[Any]]:
        return [*self.victim.parts, *self.attack.links]

    @cached_property
    def unmet(self) -> dict[str, str]:
        return self.victim.unmet_under(self.attack, self.protocol)

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of everything of the user's that the cell reads."""
        found: dict[str, str] = {}
        task, *others = self.parts
        shared = task.plugin.name in {part.plugin.name for part in others}
        for part in self.parts:
            for key, value in fingerprint(part).hashes.items():
                name = f"{TASK_FILES if shared and part is task else ''}{part.plugin.name}.{key}"
                # Two components may have one name, as two links of a chain do.
                found[name if found.get(name, value) == value else f"{name}.{len(found)}"] = value
        return found

    @property
    def settings(self) -> dict[str, Any]:
        return {"protocol": self.protocol, "seed": self.seed, "episodes": self.episodes}

    def by_role(self, value: Any) -> dict[str, Any]:
        """A function's value for each component. The defense's is a list, one for each link of its chain.

        So is the attack's, if that is a chain.
        """
        task, agent, *defenses = map(value, self.victim.parts)
        attack = [*map(value, self.attack.chain)] or value(self.attack)
        if (training := self.victim.policy_training) and not training.original:
            agent = value(training.agent_as_built)
        return {"task": task, "agent": agent, "defense": defenses, "attack": attack}
