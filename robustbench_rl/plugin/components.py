"""What the hooks return: descriptions of components, with lazy factories."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from robustbench_rl.plugin.config import Config
from robustbench_rl.plugin.ensemble import Ensemble
from robustbench_rl.plugin.sensors import SensorConfig, with_sensors
from robustbench_rl.plugin.size import Size
from robustbench_rl.plugin.task import MUJOCO_PHYSICS, NUMERIC_OBSERVATIONS, PLAIN_ACTIONS, UNMASKED_ACTIONS, Task
from robustbench_rl.plugin.threat import Threat

C = TypeVar("C", bound=Config, covariant=True)

Factory = Callable[[Any], Any] | str
"""A callable, or `"module:name"` for one that is imported only when it is needed."""

Capabilities = Collection[str] | Callable[[Any], Collection[str]]
"""Names such as `"critic"`, or a function from the config to them."""


BLIND = "blind"
"""Offered by an agent that ignores its observations. It is a baseline, and its clean score is its worst case."""

COACHING = "coaching"
"""Offered by an agent whose learner calls a `kit.Coach`. A defense that has a coach needs it without saying so."""


@dataclass(frozen=True, kw_only=True)
class BuildContext(Generic[C]):
    """The argument of an agent's, defense's or attack's factory."""

    task: Task
    config: C
    agent_config: Any = None
    """For a defense that trains the agent: the agent's own config."""
    replaces: bool = False
    """Whether that agent is the defense's `pupil`, in place of another."""


@dataclass(frozen=True, kw_only=True)
class InspectContext(BuildContext[C]):
    """The argument of an agent's `inspect`."""

    warn: Callable[[str], None]
    """Tells the user, once for a command, of something that may make the scores mislead."""
    offer: Callable[[str], None]
    """Adds to the agent's `offers` what only the built policy shows, such as `"critic"`."""


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """How weights are made."""

    learner: Factory | None = None
    """From a `kit.TrainContext`, or for an attack a `kit.AttackTrainContext`, to a `kit.Learner`."""
    coach: Factory | None = None
    """In a defense's `agent_trainer`, in place of a learner: from a `kit.TrainContext` to a `kit.Coach`.

    The agent's own learner then calls it, so the agent must offer `coaching`.
    """
    seconds: Callable[[BuildContext[Any]], float] | None = None
    """A rough cost on one CPU core, to tell the user before training starts."""
    share: Callable[[BuildContext[Any]], float] | None = None
    """For a defense that only finishes an agent off: the share of the agent's `steps` that it takes."""
    teachers: Callable[[BuildContext[Any]], Sequence[Mapping[str, str]]] | None = None
    """What the learner loads, as specs by kind, such as `[{"defense": "gaussian-aug"}]` or `[{"attack": "offset"}]`.

    A defense that it loads by `load_filter` is of the kind `filter`. When a teacher's revision rises, these
    weights are trained again.
    """
    play: Callable[[BuildContext[Any]], int] | None = None
    """In a filter's trainer: how many steps of the agent's own play to give the learner as its `dataset`.

    With more than 0, each agent gets weights of its own.
    """
    checks: Callable[[BuildContext[Any]], Sequence[str]] | None = None
    """In a defense's `agent_trainer`: untrained attacks, under which the user is then told the agent's return."""

    def __post_init__(self) -> None:
        if (self.learner is None) == (self.coach is None):
            raise TypeError("a Trainer needs a learner or a coach, and not both")


@dataclass(frozen=True, kw_only=True, eq=False)
class Plugin:
    kind: ClassVar[str]

    name: str
    title: str = ""
    """What the leaderboard calls an agent or a defense, such as "SA-PPO". With none, it goes by its name."""
    summary: str = ""
    citation: str = ""
    """The work to cite for it, in one line. Results carry it."""
    revision: int = 1
    """Raise it when behaviour changes: results and weights of other revisions are not reused."""
    config: type[Config] = Config
    needs: Capabilities = ()
    """What the task, agent or defenses must offer. Otherwise the cell is skipped."""
    offers: Capabilities = ()
    sources: Factory | None = None
    """For a component that runs code which its config names: from a `BuildContext` to a list of that code.

    Each item is a module's name or a `.py` file's path, with or without `:name`, or else a class or a function.
    When any of the user's code that these import is edited, their cells are scored afresh.
    """

    def implied_needs(self, config: Any) -> set[str]:
        """What it needs without saying so."""
        return set()


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskPlugin(Plugin):
    kind = "task"

    factory: Factory
    """From the config to a `Task`."""
    usual_agent: str | None = None
    adopt: Factory | None = None
    """Called with a live object that was passed as the task, unless that is a `Task`.

    For an object of its own library it returns a `TaskPlugin` that scores on it, and for any other None.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentPlugin(Plugin):
    kind = "agent"

    factory: Factory
    """From a `BuildContext` to a `kit.Policy`. With a trainer, the core then loads its weights."""
    trainer: Trainer | None = None
    inspect: Factory | None = None
    """For an agent that is loaded from the user's files: called with an `InspectContext` before anything runs.

    It raises to refuse the command, and may return hashes, by name, of whatever else the scores depend on.
    """
    usual_task: str | None = None
    adopt: Factory | None = None
    """Called with a live object that was passed as the agent, unless that is a `kit.Policy`.

    For an object of its own library it returns an `AgentPlugin` that scores it, and for any other None.
    """

    def implied_needs(self, config: Any) -> set[str]:
        return {PLAIN_ACTIONS, UNMASKED_ACTIONS} if self.trainer else set()  # the kit's learners play no others


@dataclass(frozen=True, kw_only=True, eq=False)
class DefensePlugin(Plugin):
    """A filter, a change to the agent's training, or both."""

    kind = "defense"

    factory: Factory | None = None
    """From a `BuildContext` to a `kit.Filter`. With a trainer, the core then loads its weights."""
    trainer: Trainer | None = None
    """Trains the filter, once for every agent."""
    agent_trainer: Trainer | None = None
    """Trains the agent, in place of the agent's own trainer."""
    agent_factory: Factory | None = None
    """Builds the policy that `agent_trainer` trains, where that is not the agent's own network."""
    agent_defaults: Callable[[BuildContext[Any]], Mapping[str, Any]] | None = None
    """Where it changes the agent's training: values for those of the agent's keys that are at their defaults."""
    trains_behind: Callable[[Any], bool] | None = None
    """From the config to whether the agent is trained on this filter's estimates, where smoothing comes ahead of it.

    The agent's own learner does that, if it learns in the simulator and no other defense trains it.
    """
    pupil: str | None = None
    """The agent that `agent_trainer` trains in place of any other, which it gets as `context.original`."""
    defaults_beside: Callable[[Collection[str], Task], Mapping[str, Any]] | None = None
    """From what the agent needs and the later defenses offer, such as `"dataset"`, to other defaults for its keys."""
    smoothing: Callable[[Any], float | None] | None = None
    """From the config to the std of Gaussian noise that goes on each frame ahead of this defense's filter.

    The core adds this noise itself, because certificates depend on it.
    """
    usual_agent: str | None = None

    def implied_needs(self, config: Any) -> set[str]:
        implied = {
            COACHING: self.agent_trainer and self.agent_trainer.coach,
            PLAIN_ACTIONS: self.trainer,
            NUMERIC_OBSERVATIONS: self.factory or self.smoothing or self.agent_trainer,
        }
        return {need for need, cause in implied.items() if cause}


@dataclass(frozen=True, kw_only=True, eq=False)
class AttackPlugin(Plugin):
    kind = "attack"

    factory: Factory | None = None
    """From a `BuildContext` to a `kit.Attack`. With a trainer, the core then loads its weights."""
    threat: Callable[[Any], Threat]
    """From the config to the threat model."""
    trainer: Trainer | None = None
    """Trains the attack, once for each victim, threat and protocol."""
    ensemble: Callable[[BuildContext[Any]], Ensemble] | None = None
    """In place of a factory: the attacks among which the core chooses for each victim."""
    takes_sensors: bool = True
    """Whether the core adds the keys `sensors` and `scale`. Set it to False if the attack leaves observations alone."""
    sizes: Sequence[Size] = ()
    """The keys that make it larger. With any, it is a fault, and `stress` finds a tolerance for each."""

    def __post_init__(self) -> None:
        if (self.factory is None) == (self.ensemble is None):
            raise TypeError(f"the attack '{self.name}' needs a factory or an ensemble, and not both")
        for size in self.sizes:
            if size.key not in self.config.model_fields:
                raise TypeError(f"the attack '{self.name}' has a size '{size.key}', which is no key of its config")
        config = with_sensors(self.config) if self.takes_sensors else self.config
        object.__setattr__(self, "config", config)
        object.__setattr__(self, "takes_sensors", issubclass(config, SensorConfig))
        object.__setattr__(self, "threat", partial(_confined, self.threat))

    def implied_needs(self, config: Any) -> set[str]:
        threat = self.threat(config)
        if threat.on == "actions":
            return {"continuous-actions" if threat.perturbation.numeric else UNMASKED_ACTIONS}
        return set() if threat.harmless else {MUJOCO_PHYSICS if threat.on == "physics" else NUMERIC_OBSERVATIONS}


def _confined(declared: Callable[[Any], Threat], config: Any) -> Threat:
    threat = declared(config)
    if not (isinstance(config, SensorConfig) and (config.sensors or config.sensor_sizes)):
        return threat
    return Threat.model_validate(dict(threat) | {"sensors": config.sensors, "sensor_sizes": config.sensor_sizes})
