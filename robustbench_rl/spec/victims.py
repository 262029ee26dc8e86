"""A victim as it is planned: its components, the weights that they need, and whether they suit each other."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from robustbench_rl.errors import InputError
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry import pairing
from robustbench_rl.registry.component import Component
from robustbench_rl.spec.choices import AgentChoice, AttackChoice, DefenseChoice, TaskChoice
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.labels import joined_label
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.trainings import Training
from robustbench_rl.store.schema import ROLES, Role


@dataclass(frozen=True, eq=False)
class VictimSpec:
    """An agent behind its defenses, on a task."""

    task: TaskChoice
    agent: AgentChoice
    defenses: tuple[DefenseChoice, ...]

    @classmethod
    def of(cls, task: TaskChoice, agent: AgentChoice, defenses: tuple[DefenseChoice, ...]) -> Self:
        defenses = pairing.suited(defenses, agent)
        trainer = pairing.trained_by(agent, defenses)
        for key in () if pairing.replaces(agent, trainer) else ("preset", "seed"):
            if trainer and key in agent.given & trainer.given and agent.values[key] != trainer.values[key]:
                raise InputError(f"set {key} on the agent or on the defense that trains it, not on both")
        return cls(task, pairing.beside(agent, trainer), defenses)

    @property
    def parts(self) -> list[Component[Any]]:
        return [self.task, self.agent, *self.defenses]

    @property
    def specs(self) -> dict[str, str]:
        return {"task": self.task.spec, "agent": self.agent.spec, "defense": self.defense_spec}

    @cached_property
    def key(self) -> Hashable:
        """The same for two of one request that are the same victim. Two live objects may have one name."""
        return tuple((part.plugin, part.spec) for part in self.parts)

    @property
    def label(self) -> str:
        return "{agent} + {defense} on {task}".format(**self.specs)

    @cached_property
    def runs_own_code(self) -> bool:
        """Whether it has code of the user's, and is not a live object, whose results are never reused."""
        codes = [fingerprint(part).code.hashes for part in self.parts]
        return any(codes) and not any(is_live(part.plugin) for part in self.parts)

    @property
    def labels(self) -> dict[Role, str]:
        """Those that were given."""
        given = zip(ROLES, (self.agent.label, joined_label(self.defenses)), strict=True)
        return {role: label for role, label in given if label is not None}

    @property
    def defense_spec(self) -> str:
        return "+".join(defense.spec for defense in self.defenses)

    @cached_property
    def policy_training(self) -> Training | None:
        trainer = pairing.trained_by(self.agent, self.defenses)
        if trainer and not trainer.plugin.agent_trainer:
            *ahead, _ = chain = self.defenses[: self.defenses.index(trainer) + 1]
            filters = tuple(filter(None, map(self.filter_training, chain)))
            return Training(self.task, self.agent, trainer, ahead=tuple(ahead), needed=filters)
        return Training(self.task, self.agent, trainer) if trainer or self.agent.plugin.trainer else None

    @property
    def pupil(self) -> AgentChoice | None:
        """The agent that acts, where a defense trains it in place of the one that was asked for."""
        return training.agent_as_built if (training := self.policy_training) and training.original else None

    @property
    def agent_hashes(self) -> dict[str, str]:
        """Of the user's files behind the agent, once they have passed its inspection."""
        return fingerprint(self.agent).files

    @property
    def warnings(self) -> Sequence[str]:
        """What the task, and the agent's inspection, have to tell the user."""
        return [*self.task.built.warnings, *fingerprint(self.agent).warnings]

    @property
    def agent_offers(self) -> frozenset[str]:
        """What the agent declares, and what its inspection finds."""
        return self.pupil.offers if self.pupil else self.agent.offers.union(fingerprint(self.agent).offers)

    @property
    def sigma(self) -> float | None:
        """The std of the smoothing noise, if that is the first thing that happens to a frame."""
        for defense in self.defenses:
            if defense.plugin.smoothing and (sigma := defense.plugin.smoothing(defense.config)):
                return sigma
            if defense.plugin.factory:
                break
        return None

    def filter_training(self, defense: DefenseChoice) -> Training | None:
        if not defense.plugin.trainer:
            return None
        if not (training := Training(self.task, None, defense)).play:
            return training
        trainers = tuple(each for each in self.defenses if each.plugin.agent_trainer and each is not defense)
        policy = VictimSpec(self.task, self.agent, trainers).policy_training
        return replace(training, player=self.agent, ahead=trainers, needed=(policy,) if policy else ())

    @cached_property
    def trainings(self) -> list[Training]:
        return [each for each in (self.policy_training, *map(self.filter_training, self.defenses)) if each]

    def unmet(self, *more: Component[Plugin], protocol: str = "strict") -> dict[str, str]:
        """Each need that nothing here offers, with the reason in words."""
        parts = [self.pupil or self.agent, *self.defenses]
        offered = {f"{protocol}-protocol", *(["smoothing"] if self.sigma else [])}
        unmet = {
            need: f"{part.plugin.kind} '{part.spec}' needs '{need}', which {self.agent.plugin.name} "
            f"on {self.task.plugin.name} under the {protocol} protocol does not offer"
            for part in [self.agent, *parts, *more]
            for need in self.task.lacks(part, *parts)
            if need not in offered and need not in self.agent_offers
        }
        trainers = [defense.plugin.name for defense in self.defenses if defense.plugin.agent_trainer]
        if trainers and self.policy_training is None:
            unmet["training"] = f"defense '{trainers[0]}' changes training, and {self.agent.plugin.name} has none"
        if len(trainers) > 1:
            unmet["training"] = f"only one defense can train the agent, not {' and '.join(trainers)}"
        return unmet

    def unmet_under(self, attack: AttackChoice, protocol: str) -> dict[str, str]:
        unmet = self.unmet(*attack.links, protocol=protocol)
        if attack.threat.units == "std" and self.task.built.dataset is None:
            unmet["dataset"] = f"units=std needs a dataset, and {self.task.plugin.name} has none"
        return unmet
