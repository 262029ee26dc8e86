"""The weights of an agent or a filter."""

# Cached properties supply the attributes of Trainable.
# mypy: disable-error-code="override"

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_rl.files import digest, slug
from robustbench_rl.grouping import grouped
from robustbench_rl.plugin import BuildContext, TrainConfig, Trainer
from robustbench_rl.registry import pairing
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import without
from robustbench_rl.spec.choices import AgentChoice, DefenseChoice, TaskChoice
from robustbench_rl.spec.datasets import collector, dataset_origin
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.live import live_token
from robustbench_rl.spec.teachers import Teachers
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.store.commands import command
from robustbench_rl.store.origin import Origin

COACHED_COST = 2  # times the agent's own, where a coach gives no estimate


@dataclass(frozen=True, eq=False)
class Training(Trainable):
    """One set of weights: an agent's, a filter's, or those of an agent that a defense trains."""

    task: TaskChoice
    agent: AgentChoice | None
    defense: DefenseChoice | None
    player: AgentChoice | None = None
    """The agent from whose play a filter learns."""
    ahead: tuple[DefenseChoice, ...] = ()
    """The defense that trained that player, or those that come before the filter behind which an agent trains."""
    needed: tuple["Training", ...] = ()
    """The weights of that player, or of those filters."""

    @cached_property
    def parts(self) -> list[Component[Any]]:
        return [part for part in (self.task, self.agent, self.player, *self.ahead, self.defense) if part]

    @property
    def behind(self) -> tuple[DefenseChoice, ...]:
        """The defenses behind which the agent trains itself, each as it is without its test-time keys."""
        if not (self.agent and self.defense) or self.defense.plugin.agent_trainer:
            return ()
        return tuple(each.as_trained for each in (*self.ahead, self.defense))

    @property
    def play(self) -> int:
        """The steps of play that a filter learns from."""
        return self.trainer.play(self.context) if self.trainer.play and not self.agent else 0

    @cached_property
    def components(self) -> dict[str, Component[Any]]:
        """As they are trained: without test-time keys, and with a defense's preset and seed on its agent."""
        parts: dict[str, Component[Any]] = {p.plugin.kind: p.as_trained for p in (self.agent, self.defense) if p}
        if self.agent and self.defense:
            parts["agent"] = self.agent_as_built.as_trained
            parts["defense"] = parts["defense"].without("seed")
        return parts

    @cached_property
    def original(self) -> AgentChoice | None:
        """The agent that was asked for, where the defense trains its pupil in that one's place."""
        return self.agent if self.agent and pairing.replaces(self.agent, self.defense) else None

    @cached_property
    def roles(self) -> dict[str, Component[Any]]:
        copying = {"agent": self.original, "pupil": self.components["agent"]} if self.original else {}
        return {"task": self.task, **self.components, **copying}

    @cached_property
    def agent_as_built(self) -> AgentChoice:
        assert self.agent
        return pairing.as_built(self.agent, self.defense)

    @cached_property
    def specs(self) -> dict[str, str | None]:
        specs = {kind: self.roles[kind].spec for kind in self.components}
        if self.behind:
            specs["defense"] = self._asked["defense"]
        return {"task": self.task.spec, "agent": None, "defense": None, "attack": None} | specs

    @cached_property
    def label(self) -> str:
        asked = self._asked
        if self.player:
            return f"{asked['defense']} from the play of {asked['agent']} on {self.task.spec}"
        return f"{' with '.join(spec for kind, spec in asked.items() if kind != 'task')} on {self.task.spec}"

    @property
    def _asked(self) -> dict[str, str]:
        kinds = grouped(self.parts, lambda part: part.plugin.kind).items()
        return {kind: "+".join(without(each.spec, *each.test_time_keys) for each in parts) for kind, parts in kinds}

    @property
    def trainer(self) -> Trainer:
        owner = self.agent or self.defense
        assert owner
        trainer = (self.agent and self.defense and self.defense.plugin.agent_trainer) or owner.plugin.trainer
        assert trainer
        return trainer

    @property
    def context(self) -> BuildContext[Any]:
        """The trainer's view: its owner's config, and the agent's too where the owner is a defense."""
        *agent, owner = [part.config for part in self.components.values()][: 1 if self.behind else None]
        agent_config, replaces = next(iter(agent), None), self.original is not None
        return BuildContext(task=self.task.built, config=owner, agent_config=agent_config, replaces=replaces)

    @property
    def schedule(self) -> TrainConfig:
        """The config that sets updates and validation: the agent's, so that its defenses share one budget."""
        config = next(iter(self.components.values())).config
        assert isinstance(config, TrainConfig)
        if self.trainer.share:
            return config.model_copy(update={"steps": max(1, round(config.steps * self.trainer.share(self.context)))})
        return config

    @cached_property
    def size(self) -> str:
        return f"{self.schedule.steps:,} updates"

    @cached_property
    def seconds(self) -> float | None:
        trainer, own = self.trainer, self.agent and self.agent_as_built.plugin.trainer
        if trainer.coach and not trainer.seconds and own and own.seconds:
            return COACHED_COST * own.seconds(BuildContext(task=self.task.built, config=self.schedule))
        return trainer.seconds(self.context) if trainer.seconds else None

    @cached_property
    def uses_dataset(self) -> bool:
        return not self.behind and any("dataset" in part.needs for role, part in self.roles.items() if role != "task")

    @cached_property
    def teachers(self) -> Teachers:
        return Teachers(self.trainer, self.context)

    @property
    def _company(self) -> dict[str, Component[Any]]:
        ahead = {f"defense ahead {place}": each for place, each in enumerate(self.ahead, 1)}
        return ({"playing agent": self.player} if self.player else {}) | ahead

    @cached_property
    def origin(self) -> Origin:
        made = dataset_origin(self.task, collector(self.task) if self.uses_dataset else None)
        trained = {role: part for role, part in self.roles.items() if role != "task" or not self.task.built.family}
        configs = {role: part.training_values for role, part in trained.items()}
        configs |= {role: part.training_values for role, part in self._company.items()}
        own = {part.plugin.kind: part for part in (self.task, self.agent, self.defense) if part}
        codes = {role: fingerprint(part).code.sha256 for role, part in (own | self._company).items()}
        for place, each in enumerate(self.needed, 1):
            configs |= {f"needed {role} {place}": values for role, values in each.origin.configs.items()}
            codes |= {f"needed {role} {place}": code for role, code in each.origin.code.items()}
        return Origin(
            configs=made.configs | configs | self.teachers.configs,
            revisions=made.revisions,
            code=made.code | {role: code for role, code in codes.items() if code} | self.teachers.code,
        )

    def seal(self, specs: Mapping[str, str | None]) -> str:
        task, parts = self.task, {kind: self.roles[kind] for kind in self.components}
        tokens = [token for part in self.parts if (token := live_token(part.plugin))]
        company = [[p.plugin.name, p.plugin.revision, fingerprint(p).files] for p in self._company.values()]
        company += [[each.bare_seal] for each in self.needed]
        named = {"task": task, **parts}
        spelled = {role: without(specs[role] or "", *p.paths, *p.test_time_keys) for role, p in named.items()}
        return digest(
            {
                "task": [task.built.family or spelled["task"], task.plugin.revision, task.files],
                "dataset": task.dataset_identity if self.uses_dataset else None,
                **{kind: [spelled[kind], part.plugin.revision, part.files] for kind, part in parts.items()},
                **({"live": tokens} if tokens else {}),
                **({"company": company} if company else {}),
                **({"copy": self._copied(self.original)} if self.original else {}),
                **({"teachers": revisions} if (revisions := self.teachers.raised) else {}),
            }
        )

    def _copied(self, original: AgentChoice) -> list[Any]:
        """What else decides how the original acts, and what learns from it."""
        played = {key: original.values[key] for key in original.test_time_keys}
        return [played, fingerprint(original).files, self.agent_as_built.plugin.revision]

    @cached_property
    def stem(self) -> Path:
        family = None if self.uses_dataset else self.task.built.family
        trained = "+".join(self.roles[kind].pathless for kind in self.components)
        return Path(slug(family or self.task.as_trained.pathless), slug(trained))

    @cached_property
    def command(self) -> str:
        whole = {part.plugin.kind: part.spec for part in (self.task, self.original) if part}
        return command("train", **self._asked | whole)
