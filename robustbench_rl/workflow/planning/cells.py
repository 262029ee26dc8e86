"""The units of work: a set of weights to train, an entry to score, and one cell of a grid."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from robustbench_rl.errors import InputError, describe
from robustbench_rl.files import digest, slug
from robustbench_rl.plugin import (
    AgentPlugin,
    AttackPlugin,
    BuildContext,
    DefensePlugin,
    Recipe,
    Task,
    TaskPlugin,
    Threat,
    TrainConfig,
    Trainer,
)
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.progress import roughly
from robustbench_rl.registry.component import Component, load
from robustbench_rl.registry.discovery import installed
from robustbench_rl.results.commands import command
from robustbench_rl.weights import store
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.planning.live import live_token

Protocol = Literal["strict", "paper"]
AgentChoice = Component[AgentPlugin]
DefenseChoice = Component[DefensePlugin]
AttackChoice = Component[AttackPlugin]


class TaskChoice(Component[TaskPlugin]):
    @cached_property
    def built(self) -> Task:
        try:
            return load(self.plugin.factory)(self.config)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"task '{self.spec}' cannot be built: {describe(error)}") from error

    @cached_property
    def files(self) -> dict[str, str]:
        return self.hash_files() | dict(self.built.hashes)

    @cached_property
    def dataset_identity(self) -> dict[str, Any] | None:
        """What stands for the dataset in keys, without its being present."""
        source = self.built.dataset
        if isinstance(source, Recipe):
            return recipe_identity(source)
        return {"id": source.id} if source else None

    def lacks(self, component: Component[Plugin], *others: Component[Plugin]) -> list[str]:
        """What the component needs, and neither this task nor the others offer."""
        return sorted(component.needs.difference(self.built.offers, self.offers, *(c.offers for c in others)))


@lru_cache(maxsize=256)
def _inspected(agent: AgentChoice, task: Task) -> dict[str, str]:
    if agent.plugin.inspect is None:
        return {}
    from robustbench_rl.workflow.planning.inspection import inspect

    return inspect(agent, task)


def recipe_identity(recipe: Recipe) -> dict[str, Any]:
    parts = [{key: value for key, value in asdict(part).items() if value} for part in recipe.parts]
    return {"id": recipe.id, "agent": recipe.agent, "parts": parts}


@dataclass(frozen=True, eq=False)
class Training:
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

    @cached_property
    def agent_as_built(self) -> AgentChoice:
        assert self.agent
        chosen = self.defense.chosen if self.defense else {}
        passed = {key: chosen[key] for key in ("preset", "seed") if key in chosen}
        if both := sorted(passed.keys() & self.agent.chosen.keys()):
            raise InputError(f"set {both[0]} on the agent or on the defense that trains it, not on both")
        return self.agent.resolve(self.agent.plugin, self.agent.chosen | passed, self.agent.task)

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
    def uses_dataset(self) -> bool:
        return any("dataset" in part.needs for part in self.components.values())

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
            }
        )

    @property
    def place(self) -> Path:
        """The weights' folder within a zoo."""
        family = None if self.uses_dataset else self.task.built.family
        names = "+".join(part.pathless for part in self.components.values())
        return Path(slug(family or self.task.as_trained.pathless), f"{slug(names)}-{self.key}")

    @property
    def command(self) -> str:
        return command("train", task=self.task.spec, **{kind: c.spec for kind, c in self.components.items()})

    @property
    def cost(self) -> str:
        updates = f"{self.schedule.steps:,} updates"
        if self.trainer.seconds is None:
            return f"{updates} (the progress bar estimates the time)"
        return f"{updates}, {roughly(self.trainer.seconds(self.context))} on one CPU core"

    def find(self, root: Path | None = None) -> Weights | None:
        """The stored weights: under `root` alone, or else in the zoo folders and then the user's cache."""
        return store.find([root] if root else [*installed().zoos, store.cache()], self.place)

    def refusal(self) -> InputError:
        return InputError(f"there are no weights for {self.label}, and training is off. Make them with: {self.command}")


@dataclass(frozen=True, eq=False)
class VictimSpec:
    """A victim on a task."""

    task: TaskChoice
    agent: AgentChoice
    defenses: tuple[DefenseChoice, ...]

    @property
    def defense_spec(self) -> str:
        return "+".join(defense.spec for defense in self.defenses)

    @cached_property
    def policy_training(self) -> Training | None:
        if self.agent.plugin.trainer is None:
            return None
        return Training(self.task, self.agent, next((d for d in self.defenses if d.plugin.agent_trainer), None))

    @cached_property
    def agent_hashes(self) -> dict[str, str]:
        """Of the user's files behind the agent, once they have passed its inspection."""
        return self.agent.files | _inspected(self.agent, self.task.built)

    def filter_training(self, defense: DefenseChoice) -> Training | None:
        return Training(self.task, None, defense) if defense.plugin.trainer else None

    @cached_property
    def trainings(self) -> list[Training]:
        return [each for each in (self.policy_training, *map(self.filter_training, self.defenses)) if each]

    def unmet(self, *more: Component[Plugin], protocol: str = "strict") -> dict[str, str]:
        """Each need that nothing here offers, with the reason in words."""
        parts = [self.agent, *self.defenses]
        unmet = {
            need: f"{part.plugin.kind} '{part.spec}' needs '{need}', which {self.agent.plugin.name} "
            f"on {self.task.plugin.name} under the {protocol} protocol does not offer"
            for part in [*parts, *more]
            for need in self.task.lacks(part, *parts)
            if need != f"{protocol}-protocol"
        }
        trainers = [defense.plugin.name for defense in self.defenses if defense.plugin.agent_trainer]
        if trainers and self.agent.plugin.trainer is None:
            unmet["training"] = f"defense '{trainers[0]}' changes training, and {self.agent.plugin.name} has none"
        if len(trainers) > 1:
            unmet["training"] = f"only one defense can train the agent, not {' and '.join(trainers)}"
        return unmet


@dataclass(frozen=True, eq=False)
class Cell:
    entry: VictimSpec
    attack: AttackChoice
    protocol: Protocol
    seed: int
    episodes: int

    @cached_property
    def specs(self) -> dict[str, Any]:
        entry = self.entry
        return {
            "task": entry.task.spec,
            "agent": entry.agent.spec,
            "defense": entry.defense_spec,
            "attack": self.attack.spec,
        }

    @property
    def label(self) -> str:
        return "{agent} + {defense} under {attack} on {task}".format(**self.specs)

    @cached_property
    def threat(self) -> Threat:
        return self.attack.plugin.threat(self.attack.config)

    @property
    def components(self) -> Iterable[Component[Plugin]]:
        return (self.entry.task, self.entry.agent, *self.entry.defenses, self.attack)

    @cached_property
    def unmet(self) -> dict[str, str]:
        unmet = self.entry.unmet(self.attack, protocol=self.protocol)
        if self.threat.units == "std" and self.entry.task.built.dataset is None:
            unmet["dataset"] = f"units=std needs a dataset, and {self.entry.task.plugin.name} has none"
        return unmet

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of everything of the user's that the cell reads."""
        hashes = {part: part.files for part in self.components} | {self.entry.agent: self.entry.agent_hashes}
        return {f"{part.plugin.name}.{key}": value for part, found in hashes.items() for key, value in found.items()}

    @property
    def shards(self) -> range:
        return range(-(-self.episodes // self.entry.task.built.shard_size))

    @property
    def settings(self) -> dict[str, Any]:
        return {"protocol": self.protocol, "seed": self.seed, "episodes": self.episodes}

    def by_role(self, value: Any) -> dict[str, Any]:
        """A function's value for each component. The defense's is a list, one for each link of its chain."""
        task, agent, *defenses, attack = map(value, self.components)
        if training := self.entry.policy_training:
            agent = value(training.agent_as_built)
        return {"task": task, "agent": agent, "defense": defenses, "attack": attack}
