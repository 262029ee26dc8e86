"""Sets of weights to find or to train."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_rl.errors import DamagedFileError, InputError
from robustbench_rl.files import digest, slug
from robustbench_rl.plugin import (
    BuildContext,
    TrainConfig,
    Trainer,
)
from robustbench_rl.progress import roughly
from robustbench_rl.registry import pairing
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import names, without
from robustbench_rl.spec.choices import AgentChoice, DefenseChoice, TaskChoice
from robustbench_rl.spec.datasets import collector, dataset_origin
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.live import live_token
from robustbench_rl.spec.teachers import Teachers
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card
from robustbench_rl.store.commands import command
from robustbench_rl.store.origin import Origin
from robustbench_rl.store.respelling import Respeller
from robustbench_rl.store.weights import Weights

COACHED_COST = 2  # times the agent's own, where a coach gives no estimate
_TASKS = Respeller()


class Trainable(ABC):
    """One set of weights, which may not exist yet. Stored ones are found by what their cards say, under any name."""

    @property
    @abstractmethod
    def task(self) -> TaskChoice: ...

    @property
    @abstractmethod
    def specs(self) -> dict[str, str | None]:
        """As the card has them."""

    @abstractmethod
    def seal(self, specs: Mapping[str, str | None]) -> str:
        """A hash of a card's specs, with the revisions, files and data that are behind them today."""

    @property
    @abstractmethod
    def stem(self) -> Path:
        """The weights' folder within a zoo, but for its hash."""

    @property
    @abstractmethod
    def parts(self) -> list[Component[Any]]:
        """The components, as they were asked for."""

    @property
    @abstractmethod
    def roles(self) -> dict[str, Component[Any]]:
        """The components that the weights depend on, by their names on the card."""

    @property
    @abstractmethod
    def teachers(self) -> Teachers:
        """Those that its trainer declares."""

    @property
    @abstractmethod
    def uses_dataset(self) -> bool: ...

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def command(self) -> str: ...

    @property
    @abstractmethod
    def size(self) -> str:
        """How much work it is, in words."""

    @property
    @abstractmethod
    def seconds(self) -> float | None:
        """Roughly, on one CPU core. None where its plugin gives no estimate."""

    @property
    def cost(self) -> str:
        return f"{self.size}, {roughly(self.seconds)} on one CPU core" if self.seconds else self.size

    @property
    @abstractmethod
    def origin(self) -> Origin:
        """What the weights would be made from today. Stored ones that differ in any of it are stale."""

    @cached_property
    def key(self) -> str:
        """A hash of all that the weights depend on, however their specs are spelled."""
        bare = {role: spec and "+".join(names(spec)) for role, spec in self.specs.items()}
        return digest([self.seal(bare), self.origin.model_dump(), self.budget])

    @property
    def budget(self) -> list[float | None]:
        """An attacker's. It is in neither the seal nor the origin, because one budget's weights can serve another."""
        return []

    def find(self, root: Path | None = None) -> Weights | None:
        """The first stored weights that fit: under `root`, or else in the zoos and then the cache."""
        for folder, card in self.cards(root):
            if self.has_budget(card) and not self.staleness(card):
                return Weights.open(folder)
        for folder in self._folders(root):
            if folder.name.rpartition("-")[0] == self.stem.name:
                store.read_card(folder)  # if these weights may be the ones whose card is damaged, this says so
        return None

    def cards(self, root: Path | None = None) -> Iterator[tuple[Path, Card]]:
        """Those of the same components, files and data, under any keys."""
        for folder in self._folders(root):
            with suppress(DamagedFileError):
                card = store.read_card(folder)
                specs = {role: getattr(card, role) for role in self.specs}
                if self._names_these(specs) and card.seal == self.seal(specs):
                    yield folder, card

    def has_budget(self, card: Card) -> bool:
        return True

    def staleness(self, card: Card) -> str | None:
        """The first way in which these weights would not be those of the card."""
        then = {role: part.unrecorded | card.configs.get(role, {}) for role, part in self.roles.items()}
        return self.origin.change_since(card.origin.model_copy(update={"configs": card.configs | then}))

    def why_again(self, root: Path | None = None) -> str | None:
        """Why weights that the same specs once gave no longer serve."""
        same = (card for _, card in self.cards(root) if card.seal == self.seal(self.specs) and self.has_budget(card))
        return next(filter(None, map(self.staleness, same)), None)

    def _names_these(self, specs: Mapping[str, str | None]) -> bool:
        others = [role for role, own in self.specs.items() if names(specs[role] or "") != names(own or "")]
        if others != ["task"] or self.uses_dataset or not self.task.built.family:
            return not others
        other = _TASKS.task(specs["task"] or "")  # what needs no dataset is the same throughout a family
        return other is not None and other.family == self.task.built.family

    def _folders(self, root: Path | None) -> list[Path]:
        tasks = {slug(name) for name in (self.task.plugin.name, self.task.built.family) if name}
        first = slug(names(next(filter(None, map(self.specs.get, ("attack", "agent", "defense")))))[0])
        roots = [root] if root else [*installed().zoos, store.cache()]
        return [
            path for each in roots for path in sorted({p for task in tasks for p in each.glob(f"{task}*/{first}*")})
        ]

    def undeclared(self, loaded: Iterable[Component[Any]]) -> Iterator[str]:
        """A warning for each component that the learner loads, and whose revision is not in the key."""
        known = {*self.teachers.plugins, *(part.plugin for part in self.parts)}
        for plugin in (part.plugin for part in loaded if part.plugin not in known and part.spec != "none"):
            yield (
                f"training {self.label} loads the {plugin.kind} '{plugin.name}', so its weights will go stale "
                "unnoticed when that changes. Declare it in the Trainer: "
                f'teachers=lambda context: [{{"{plugin.kind}": "{plugin.name}"}}].'
            )

    def refusal(self) -> InputError:
        stale = f" that are up to date ({reason})" if (reason := self.why_again()) else ""
        return InputError(
            f"there are no weights for {self.label}{stale}, and training is off. Make them with: {self.command}"
        )


@dataclass(frozen=True, eq=False)
class Training(Trainable):
    """One set of weights: an agent's, a filter's, or those of an agent that a defense trains."""

    on: TaskChoice
    agent: AgentChoice | None
    defense: DefenseChoice | None

    @property
    def task(self) -> TaskChoice:
        return self.on

    @property
    def parts(self) -> list[Component[Any]]:
        return [part for part in (self.task, self.agent, self.defense) if part]

    @cached_property
    def components(self) -> dict[str, Component[Any]]:
        """As they are trained: without test-time keys, and with a defense's preset and seed on its agent."""
        parts: dict[str, Component[Any]] = {p.plugin.kind: p.as_trained for p in (self.agent, self.defense) if p}
        if self.agent and self.defense:
            parts["agent"] = self.agent_as_built.as_trained
            parts["defense"] = parts["defense"].without("seed")
        return parts

    @property
    def roles(self) -> dict[str, Component[Any]]:
        return {"task": self.task, **self.components}

    @cached_property
    def agent_as_built(self) -> AgentChoice:
        assert self.agent
        return pairing.as_built(self.agent, self.defense)

    @cached_property
    def specs(self) -> dict[str, str | None]:
        specs = {kind: part.spec for kind, part in self.components.items()}
        return {"task": self.task.spec, "agent": None, "defense": None, "attack": None} | specs

    @property
    def label(self) -> str:
        return f"{' with '.join(without(p.spec, *p.test_time_keys) for p in self.parts[1:])} on {self.task.spec}"

    @property
    def trainer(self) -> Trainer:
        owner = self.defense or self.agent
        assert owner
        trainer = self.defense.plugin.agent_trainer if self.agent and self.defense else owner.plugin.trainer
        assert trainer
        return trainer

    @property
    def context(self) -> BuildContext[Any]:
        """The trainer's view: its owner's config, and the agent's too where the owner is a defense."""
        *agent, owner = (part.config for part in self.components.values())
        return BuildContext(task=self.task.built, config=owner, agent_config=agent[0] if agent else None)

    @property
    def schedule(self) -> TrainConfig:
        """The config that sets updates and validation: the agent's, so that its defenses share one budget."""
        config = next(iter(self.components.values())).config
        assert isinstance(config, TrainConfig)
        if self.trainer.share:
            return config.model_copy(update={"steps": max(1, round(config.steps * self.trainer.share(self.context)))})
        return config

    @property
    def size(self) -> str:
        return f"{self.schedule.steps:,} updates"

    @property
    def seconds(self) -> float | None:
        trainer, own = self.trainer, self.agent and self.agent.plugin.trainer
        if trainer.coach and not trainer.seconds and own and own.seconds:
            return COACHED_COST * own.seconds(BuildContext(task=self.task.built, config=self.schedule))
        return trainer.seconds(self.context) if trainer.seconds else None

    @property
    def uses_dataset(self) -> bool:
        return any("dataset" in part.needs for part in self.components.values())

    @cached_property
    def teachers(self) -> Teachers:
        return Teachers(self.trainer, self.context)

    @cached_property
    def origin(self) -> Origin:
        made = dataset_origin(self.task, collector(self.task) if self.uses_dataset else None)
        trained = self.components if self.task.built.family else self.roles
        configs = {role: part.training_values for role, part in trained.items()}
        codes = {part.plugin.kind: fingerprint(part).code.sha256 for part in self.parts}
        return Origin(
            configs=made.configs | configs | self.teachers.configs,
            revisions=made.revisions,
            code=made.code | {role: code for role, code in codes.items() if code} | self.teachers.code,
        )

    def seal(self, specs: Mapping[str, str | None]) -> str:
        task, parts = self.task, self.components
        tokens = [token for part in (task, *parts.values()) if (token := live_token(part.plugin))]
        spelled = {role: without(specs[role] or "", *p.paths, *p.test_time_keys) for role, p in self.roles.items()}
        return digest(
            {
                "task": [task.built.family or spelled["task"], task.plugin.revision, task.files],
                "dataset": task.dataset_identity if self.uses_dataset else None,
                **{kind: [spelled[kind], part.plugin.revision, part.files] for kind, part in parts.items()},
                **({"live": tokens} if tokens else {}),
                **({"teachers": revisions} if (revisions := self.teachers.raised) else {}),
            }
        )

    @property
    def stem(self) -> Path:
        family = None if self.uses_dataset else self.task.built.family
        trained = "+".join(part.pathless for part in self.components.values())
        return Path(slug(family or self.task.as_trained.pathless), slug(trained))

    @property
    def command(self) -> str:
        asked = {part.plugin.kind: without(part.spec, *part.test_time_keys) for part in self.parts}
        return command("train", **asked | {"task": self.task.spec})
