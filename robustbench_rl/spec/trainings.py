"""Sets of weights to find or to train."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.files import digest, slug
from robustbench_rl.plugin import (
    BuildContext,
    TrainConfig,
    Trainer,
)
from robustbench_rl.progress import roughly
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.choices import AgentChoice, DefenseChoice, TaskChoice
from robustbench_rl.spec.datasets import collector, dataset_origin
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.live import live_token
from robustbench_rl.spec.teachers import Teachers
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card
from robustbench_rl.store.commands import command
from robustbench_rl.store.origin import Origin
from robustbench_rl.store.weights import Weights

COACHED_COST = 2  # times the agent's own, where a coach gives no estimate


class Trainable(ABC):
    """One set of weights, which may not exist yet."""

    @property
    @abstractmethod
    def key(self) -> str:
        """A hash of all that the weights depend on."""

    @property
    @abstractmethod
    def place(self) -> Path:
        """The weights' folder within a zoo."""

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
    def cost(self) -> str:
        """What training takes, in words."""

    @property
    @abstractmethod
    def origin(self) -> Origin:
        """What the weights would be made from today. Stored ones that differ in any of it are stale."""

    @property
    def code(self) -> dict[str, str]:
        """For the card: the hashes of all the user's code that has a part in training."""
        return self.origin.code

    def stored(self, root: Path | None = None) -> Iterator[tuple[Weights, str | None]]:
        """The weights of this key, each with why it is stale: under `root`, or else in the zoos and then the cache."""
        for weights in store.find([root] if root else [*installed().zoos, store.cache()], self.place):
            yield weights, self.staleness(weights.card)

    def staleness(self, card: Card) -> str | None:
        return self.origin.change_since(card.origin)

    def find(self, root: Path | None = None) -> Weights | None:
        """The first stored weights that are not stale."""
        return next((weights for weights, stale in self.stored(root) if not stale), None)

    def caveat(self, weights: Weights) -> str | None:
        """A warning for weights that are kept although their plugin has been edited since."""
        if not (change := Origin(code=self.code).change_since(Origin(code=weights.card.code))):
            return None
        return (
            f"{change} since {self.label} was trained, and those weights are still used. If the edit affects "
            f"training, raise the plugin's revision, or move {weights.folder} away, to train them again"
        )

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
        stale = next((f" that are up to date ({reason})" for _, reason in self.stored() if reason), "")
        return InputError(
            f"there are no weights for {self.label}{stale}, and training is off. Make them with: {self.command}"
        )


def cost_of(trainer: Trainer, schedule: TrainConfig, context: BuildContext[Any]) -> str:
    updates = f"{schedule.steps:,} updates"
    if trainer.seconds is None:
        return f"{updates} (the progress bar estimates the time)"
    return f"{updates}, {roughly(trainer.seconds(context))} on one CPU core"


@dataclass(frozen=True, eq=False)
class Training(Trainable):
    """One set of weights: an agent's, a filter's, or those of an agent that a defense trains."""

    task: TaskChoice
    agent: AgentChoice | None
    defense: DefenseChoice | None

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
        chosen = self.defense.chosen if self.defense else {}
        passed = {key: chosen[key] for key in ("preset", "seed") if key in chosen}
        both = sorted(passed.keys() & self.agent.chosen.keys())
        if "preset" in both and passed["preset"] == self.agent.chosen["preset"]:
            both.remove("preset")  # a card's command names it on both, because it sets the defaults of both
        if both:
            raise InputError(f"set {both[0]} on the agent or on the defense that trains it, not on both")
        return self.agent.resolve(self.agent.plugin, self.suggested | self.agent.chosen | passed, self.agent.task)

    @property
    def suggested(self) -> dict[str, Any]:
        """The defense's defaults for its agent. One that does not suit it may lack their keys, and is skipped later."""
        if not (self.agent and self.defense and (defaults := self.defense.plugin.agent_defaults)):
            return {}
        values = defaults(BuildContext(task=self.task.built, config=self.defense.config))
        return {key: value for key, value in values.items() if key in self.agent.plugin.config.model_fields}

    @property
    def label(self) -> str:
        return f"{' with '.join(part.spec for part in self.components.values())} on {self.task.spec}"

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
    def cost(self) -> str:
        trainer, own = self.trainer, self.agent and self.agent.plugin.trainer
        if trainer.coach and not trainer.seconds and own and own.seconds:
            seconds = COACHED_COST * own.seconds(BuildContext(task=self.task.built, config=self.schedule))
            trainer = replace(trainer, seconds=lambda context: seconds)
        return cost_of(trainer, self.schedule, self.context)

    @property
    def uses_dataset(self) -> bool:
        return any("dataset" in part.needs for part in self.components.values())

    @cached_property
    def teachers(self) -> Teachers:
        return Teachers(self.trainer, self.context)

    @cached_property
    def origin(self) -> Origin:
        made = dataset_origin(self.task, collector(self.task) if self.uses_dataset else None)
        configs = {role: part.training_values for role, part in self.roles.items()}
        return made.model_copy(update={"configs": made.configs | configs | self.teachers.configs})

    @cached_property
    def code(self) -> dict[str, str]:
        codes = {part.plugin.kind: fingerprint(part).code.sha256 for part in self.parts}
        return self.origin.code | {role: code for role, code in codes.items() if code} | self.teachers.code

    def staleness(self, card: Card) -> str | None:
        now = self.origin
        if self.task.built.family and card.task != self.task.spec:
            # The tasks of a family share weights, whatever their own keys and the defaults that they suggest.
            configs = {}
            for role, part in self.components.items():
                suggested = part.plugin.config.defaults(self.task.built, part.chosen)
                configs[role] = {key: value for key, value in now.configs[role].items() if key not in suggested}
            now = now.model_copy(update={"configs": configs})
        return now.change_since(card.origin)

    @cached_property
    def key(self) -> str:
        task, parts = self.task, self.components
        tokens = [token for part in (task, *parts.values()) if (token := live_token(part.plugin))]
        return digest(
            {
                "task": [task.built.family or task.as_trained.pathless, task.plugin.revision, task.files],
                "dataset": task.dataset_identity if self.uses_dataset else None,
                **{kind: [part.pathless, part.plugin.revision, part.files] for kind, part in parts.items()},
                **({"live": tokens} if tokens else {}),
                **({"teachers": revisions} if (revisions := self.teachers.raised) else {}),
            }
        )

    @property
    def place(self) -> Path:
        family = None if self.uses_dataset else self.task.built.family
        names = "+".join(part.pathless for part in self.components.values())
        return Path(slug(family or self.task.as_trained.pathless), f"{slug(names)}-{self.key}")

    @property
    def command(self) -> str:
        return command("train", task=self.task.spec, **{kind: c.spec for kind, c in self.components.items()})
