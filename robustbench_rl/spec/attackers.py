"""Attacks that are trained, or chosen, for one victim."""

# Cached properties supply the attributes of Trainable.
# mypy: disable-error-code="override"

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.files import digest, slug
from robustbench_rl.plugin import AttackPlugin, BuildContext, Ensemble, Threat, TrainConfig
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import parse, without
from robustbench_rl.spec.choices import AttackChoice, Protocol, TaskChoice
from robustbench_rl.spec.datasets import collector, dataset_origin
from robustbench_rl.spec.fingerprints import Fingerprint, fingerprint
from robustbench_rl.spec.live import live_token
from robustbench_rl.spec.siblings import beside
from robustbench_rl.spec.teachers import Teachers
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.card import Card
from robustbench_rl.store.commands import command
from robustbench_rl.store.origin import Origin
from robustbench_rl.store.weights import Weights


def resized(attack: AttackChoice, eps: float) -> AttackChoice:
    """The same attack with another budget."""
    return AttackChoice.resolve(attack.plugin, attack.chosen | {"eps": eps}, attack.task)


def is_fitted(attack: AttackChoice) -> bool:
    """Whether the attack has weights of its own for each victim."""
    return bool(attack.plugin.trainer or attack.plugin.ensemble)


@dataclass(frozen=True, eq=False)
class AttackTraining(Trainable):
    """An attack's weights against one victim. Its key is known only once the victim's own weights exist."""

    victim: VictimSpec
    attack: AttackChoice
    protocol: Protocol
    victim_weights: Mapping[str, Weights]
    """By training key."""
    replay: list[float] | None = None
    """The victim's, where it runs the user's code and has been replayed."""

    @cached_property
    def threat(self) -> Threat:
        return self.attack.own_threat

    @property
    def context(self) -> BuildContext[Any]:
        return BuildContext(task=self.victim.task.built, config=self.attack.as_trained.config)

    @property
    def schedule(self) -> TrainConfig:
        assert isinstance(self.attack.config, TrainConfig)
        return self.attack.config

    @cached_property
    def ensemble(self) -> Ensemble | None:
        return self.attack.plugin.ensemble(self.context) if self.attack.plugin.ensemble else None

    @cached_property
    def members(self) -> dict[str, "AttackTraining"]:
        """Every attack that an ensemble plays, by the spec that it gives."""
        if (ensemble := self.ensemble) is None:
            return {}
        specs = (*ensemble.members, *ensemble.scouts, *ensemble.training_on.values())
        members = {spec: self.sibling(spec) for spec in specs}
        if nested := next((member for member in members.values() if member.attack.plugin.ensemble), None):
            raise InputError(f"{nested.attack.plugin.name} is an ensemble, so it cannot be a member of one")
        return members

    @property
    def shared(self) -> "AttackTraining":
        """The training that serves this budget. An ensemble with budgets of its own has one for all."""
        return self.at(self.ensemble.budgets[-1]) if self.ensemble and self.ensemble.budgets else self

    def at(self, eps: float) -> "AttackTraining":
        return self if eps == self.threat.size else replace(self, attack=resized(self.attack, eps))

    def sibling(self, spec: str) -> "AttackTraining":
        """Another attack on the same victim, in the same threat."""
        return replace(self, attack=beside(self.attack, spec))

    def misfit(self, other: "AttackTraining") -> str | None:
        """Why another attack cannot stand in for this one."""
        if not other.threat.within(self.threat):
            return "it works in another threat"
        return "; ".join(self.victim.unmet_under(other.attack, self.protocol).values()) or None

    @cached_property
    def specs(self) -> dict[str, str | None]:
        return {**self.victim.specs, "attack": self.attack.as_trained.spec}

    def seal(self, specs: Mapping[str, str | None]) -> str:
        victim = self.victim
        links = [str(link) for role in victim.specs for link in parse(specs[role] or "", chain=True)]
        return digest(
            {
                "victim": [
                    [without(link, *p.paths), p.plugin.revision, fingerprint(p).hashes, live_token(p.plugin)]
                    for link, p in zip(links, victim.parts, strict=True)
                ],
                "weights": self.weight_hashes,
                "dataset": victim.task.dataset_identity if self.uses_dataset else None,
                "attack": self._method,
                "threat": self.threat.model_dump(exclude={"eps", "adaptive"}),
                "protocol": self.protocol,
            }
        )

    @cached_property
    def series(self) -> str:
        """The same for all budgets of this attack on this victim."""
        return self.seal(self.specs)

    @property
    def budget(self) -> list[float | None]:
        return [self.threat.eps, self.attack.as_trained.values.get("eps")]

    def has_budget(self, card: Card) -> bool:
        return card.target is not None and [card.target.eps, card.configs.get("attack", {}).get("eps")] == self.budget

    @cached_property
    def task(self) -> TaskChoice:
        return self.victim.task

    @cached_property
    def parts(self) -> list[Component[Any]]:
        return [*self.victim.parts, self.attack]

    @cached_property
    def roles(self) -> dict[str, Component[Any]]:
        defenses = {f"defense {place}": each for place, each in enumerate(self.victim.defenses, 1)}
        members = {f"member {place}": each.attack.as_trained for place, each in enumerate(self.members.values(), 1)}
        return {"task": self.task, "agent": self.victim.agent, **defenses, "attack": self.attack.as_trained, **members}

    @cached_property
    def teachers(self) -> Teachers:
        return Teachers(self.attack.plugin.trainer, self.context)

    @cached_property
    def origin(self) -> Origin:
        """The victim's test-time keys count too. The code of the victim and of the attack is in the seal."""
        made = dataset_origin(self.task, collector(self.task) if self.uses_dataset else None)
        configs = made.configs | self.teachers.configs
        for role, part in self.roles.items():
            attacks = isinstance(part.plugin, AttackPlugin)
            ignored = {"eps", *part.test_time_keys} if attacks else {*part.config.unused(self.threat)}
            configs[role] = {key: value for key, value in part.identity.items() if key not in {*ignored, *part.paths}}
        return made.model_copy(update={"configs": configs, "replay": self.replay})

    @property
    def weight_hashes(self) -> list[str]:
        return [self.victim_weights[training.key].sha256 for training in self.victim.trainings]

    @cached_property
    def uses_dataset(self) -> bool:
        return self.threat.units == "std" or "dataset" in self.attack.needs

    @cached_property
    def stem(self) -> Path:
        return Path(slug(self.task.pathless), slug(self.attack.as_trained.pathless))

    @cached_property
    def label(self) -> str:
        attack = without(self.attack.spec, "eps") if self.ensemble and self.ensemble.budgets else self.attack.spec
        return "{attack} against {agent} + {defense} on {task}".format(attack=attack, **self.victim.specs)

    @property
    def announcement(self) -> str:
        return f"Searching for {self.label}: {self.size}." if self.ensemble else super().announcement

    @cached_property
    def command(self) -> str:
        protocol = None if self.protocol == "strict" else self.protocol
        return command("train", **self.victim.specs, attack=self.attack.spec, protocol=protocol)

    @cached_property
    def size(self) -> str:
        if not self.ensemble:
            return f"{self.schedule.steps:,} updates"
        ensemble = self.ensemble
        count = len(self._fitting([*ensemble.members, *ensemble.scouts]))
        size = f"up to {count} attack{'s' * (count != 1)}" + " at each budget" * bool(ensemble.budgets)
        return size + (f", and about {float(f'{ensemble.steps:.2g}'):,.0f} environment steps" if ensemble.steps else "")

    @cached_property
    def seconds(self) -> float | None:
        if (ensemble := self.ensemble) is None:
            trainer = self.attack.plugin.trainer
            return trainer.seconds(self.context) if trainer and trainer.seconds else None
        each, once = (
            sum(x.seconds or 0 for x in self._fitting(specs)) for specs in (ensemble.members, ensemble.scouts)
        )
        return once + each * max(1, len(ensemble.budgets))

    def _fitting(self, specs: Iterable[str]) -> list["AttackTraining"]:
        return [self.members[spec] for spec in dict.fromkeys(specs) if not self.misfit(self.members[spec])]

    @cached_property
    def _method(self) -> list[Any]:
        attack, plugin = self.attack.as_trained, self.attack.plugin
        teachers = {**self.teachers.raised, **self.teachers.code}
        members: list[Any] = [member._method for member in self.members.values()]
        if self.ensemble and self.ensemble.budgets:
            members.append([[*self.ensemble.budgets], self.ensemble.episodes])
        files = Fingerprint(attack.files, fingerprint(self.attack).code).hashes
        return [without(attack.pathless, "eps"), plugin.revision, files, live_token(plugin), teachers, members]
