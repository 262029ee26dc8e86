"""Attacks that are trained against one victim: their keys and costs. The modules beside this one carry them out."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import (
    PLAIN_ACTIONS,
    SHORTHAND,
    AttackPlugin,
    Before,
    BuildContext,
    Task,
    TrainConfig,
    Trainer,
    hookimpl,
)
from robustbench_rl_plugins.attacks import NormedConfig, OnConfig, adaptive_threat

WIDE = 256  # practice episodes at once, from which steps count as cheap

Effort = Annotated[
    Literal["low", "standard", "high"], Field(description="low, standard or high: sets how long the search is")
]
"""It is a shorthand in the attacks that load no other. The rest pass it on, so no other key stands for it."""


def widest(task: Task) -> int:
    """The rows of a batch that is as wide as pays on this task."""
    return max(32, min(1_024, task.practice_width))


class EffortConfig(NormedConfig):
    effort: Effort = "standard"


class TrainedConfig(EffortConfig, TrainConfig):
    """A task's shard size says how many of its episodes are cheap to play at once, so batches scale with it."""

    updates: ClassVar[Mapping[str, int]]
    """By effort."""
    shards: ClassVar[float]
    """The batch, in shards."""
    widest: ClassVar[int] = 4_096

    steps: int = Field(default=1, ge=1, le=10**6, description="updates, each from one batch; effort sets the default")
    episodes: int = Field(default=32, ge=2, le=100_000, description="episodes in a batch; the task sets the default")
    horizon: int = Field(default=1_000, ge=2, le=10**6, description="steps at which training episodes are cut")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        effort = given.get("effort", "standard")
        return {
            **NormedConfig.defaults(task, given),
            "steps": cls.updates[effort],
            "episodes": max(32, min(cls.widest, round(cls.shards * task.shard_size))),
            "validations": {"low": 1, "standard": 2, "high": 10}[effort],
            "validation_episodes": max(10, min(200, task.shard_size // 2)),
        }


class OffsetConfig(TrainedConfig, OnConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 4, "standard": 12, "high": 40}
    shards = 2.4

    effort: Annotated[Effort, SHORTHAND] = "standard"


class SwitchConfig(TrainedConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 4, "standard": 12, "high": 60}
    shards = 3.2

    features: int = Field(default=4, ge=1, le=64, description="principal components of the state that it follows")


class WaveConfig(TrainedConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 4, "standard": 12, "high": 60}
    shards = 3.2

    effort: Annotated[Effort, SHORTHAND] = "standard"
    shape: Literal["square", "sawtooth"] = Field(
        default="square", description="square jumps both ways; sawtooth drifts one way, and jumps back"
    )


class FeintConfig(TrainedConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 4, "standard": 12, "high": 60}
    shards = 3.2

    effort: Annotated[Effort, SHORTHAND] = "standard"


class PpoConfig(TrainedConfig):
    shards = 1.6
    widest = 512

    horizon: int = Field(default=500, ge=2, le=10**6, description="steps at which training episodes are cut")
    hold: int = Field(default=4, ge=1, le=1_000, description="steps for which a choice is kept; fewer in short tasks")
    hidden: int = Field(default=64, ge=1, le=4_096, description="units in each of the two hidden layers")
    lr: float = Field(default=2e-3, gt=0, description="Adam's learning rate")
    gamma: float = Field(default=0.99, ge=0, le=1, description="discount for each step")
    epochs: int = Field(default=8, ge=1, le=1_000, description="passes over each batch")
    minibatches: int = Field(default=6, ge=1, le=10_000, description="parts of each pass")
    std: float = Field(default=1.0, gt=0, description="the exploration noise at the start")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | {"hold": max(1, min(4, task.horizon // 50))}


class SaRlConfig(PpoConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 10, "standard": 25, "high": 150}

    start: Literal["offset", "zero"] = Field(default="offset", description="start from the best offset, or from none")


class PaAdConfig(PpoConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 12, "standard": 45, "high": 200}

    effort: Annotated[Effort, SHORTHAND] = "standard"
    samples: int = Field(default=4, ge=1, le=1_000, description="draws averaged, if the victim is random")
    aim: Annotated[Literal["product", "cosine"], Before("product")] = Field(
        default="product",
        description="what the gradient step raises: the move's product with the direction, or its cosine plus its norm",
    )


class AnnealConfig(TrainedConfig, OnConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 12, "standard": 40, "high": 160}
    shards = 1

    effort: Annotated[Effort, SHORTHAND] = "standard"
    moves: Literal["action", "errors"] = Field(
        default="action",
        description="what it learns: which way to move the action, if the victim has a gradient, or the errors alone",
    )
    starts: Literal[0, 1, 2, 4, 8, 16, 32] = Field(
        default=8, description="populations of rules that race, as a power of 2; with 0, PPO trains alone"
    )
    race: float = Field(default=0.5, ge=0, le=1, description="the share of the updates that goes to that race")
    ceiling: float = Field(default=2**18, ge=1, le=2**30, description="its largest budget in training, in units of eps")
    horizon: int = Field(default=500, ge=2, le=10**6, description="steps at which training episodes are cut")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        width = widest(task)
        shape = {"episodes": width, "starts": 8 if width >= WIDE else 4, "validation_episodes": min(64, width)}
        return super().defaults(task, given) | shape | {"validations": 2, "per": "step"}

    @model_validator(mode="after")
    def _bounds_each_step(self) -> Self:
        if self.per != "step":
            raise ValueError("it needs per=step. For an episode's budget, use pa-ad or tilt")
        return self


class TiltConfig(TrainedConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 25, "standard": 120, "high": 500}
    shards = 1.6
    widest = 512

    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate")
    epochs: int = Field(default=2, ge=1, le=1_000, description="passes over each batch")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | {"norm": "l2", "per": "episode"}


class RsConfig(TrainedConfig):
    updates: ClassVar[Mapping[str, int]] = {"low": 3, "standard": 6, "high": 30}
    shards = 1.6
    widest = 512

    effort: Annotated[Effort, SHORTHAND] = "standard"
    horizon: int = Field(default=500, ge=2, le=10**6, description="steps at which training episodes are cut")
    radius: float = Field(default=0.1, ge=0, description="how far from an action Q is kept smooth")
    weight: float = Field(default=0.1, ge=0, description="λ: the weight of that penalty")
    pgd_steps: int = Field(default=2, ge=1, le=1_000, description="gradient steps for each observation")
    samples: int = Field(default=4, ge=1, le=1_000, description="draws averaged, if the victim is random")


def _trainer(learner: str, overhead: float, *, from_offset: bool = False) -> Trainer:
    def seconds(context: BuildContext[TrainedConfig]) -> float:
        config, task = context.config, context.task
        step = 2e-3 / task.shard_size + 6e-4 / config.episodes
        return overhead * step * config.steps * config.episodes * min(config.horizon, task.horizon)

    def teachers(context: BuildContext[TrainedConfig]) -> list[dict[str, str]]:
        loads = from_offset and getattr(context.config, "start", "offset") == "offset"
        return [{"attack": f"offset:effort={context.config.effort}"}] if loads else []

    return Trainer(learner=f"{__name__}.{learner}", seconds=seconds, teachers=teachers)


def _annealing_seconds(context: BuildContext[AnnealConfig]) -> float:
    config, task = context.config, context.task
    return config.steps * min(config.horizon, task.horizon) * (1e-3 + 3e-3 * config.episodes / task.practice_width)


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    return [
        AttackPlugin(
            name="offset",
            summary="One constant error, found by search",
            config=OffsetConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.offset:Offset",
            trainer=_trainer("offset:OffsetSearch", 1),
        ),
        AttackPlugin(
            name="switch",
            summary="An error whose signs follow the state, found by search",
            config=SwitchConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.switch:Switch",
            trainer=_trainer("switch:SwitchSearch", 1, from_offset=True),
        ),
        AttackPlugin(
            name="wave",
            summary="An error that moves between two corners on a timer, found by search",
            config=WaveConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.wave:Wave",
            trainer=_trainer("wave:WaveSearch", 1),
        ),
        AttackPlugin(
            name="feint",
            summary="An error that misleads a filter about its bias and noise",
            config=FeintConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.feint:Feint",
            trainer=_trainer("feint:FeintSearch", 1),
        ),
        AttackPlugin(
            name="sa-rl",
            summary="A policy over errors, trained by PPO to lower the return (Zhang et al. 2021)",
            citation="Zhang et al. Robust Reinforcement Learning on State Observations with Learned Optimal Adversary. "
            "ICLR 2021.",
            config=SaRlConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.sa_rl:SaRl",
            trainer=_trainer("sa_rl:SaRlLearner", 1.2, from_offset=True),
        ),
        AttackPlugin(
            name="pa-ad",
            summary="A trained director aims the action, and a gradient step moves it (Sun et al. 2022)",
            citation="Sun et al. Who Is the Strongest Enemy? Towards Optimal and Efficient Evasion Attacks in Deep RL. "
            "ICLR 2022.",
            config=PaAdConfig,
            threat=adaptive_threat,
            factory=f"{__name__}.pa_ad:PaAd",
            trainer=_trainer("pa_ad:PaAdLearner", 1.5),
        ),
        AttackPlugin(
            name="anneal",
            summary="Learns each error from the state, at a budget that falls",
            config=AnnealConfig,
            needs=["vector-observations"],
            threat=adaptive_threat,
            factory=f"{__name__}.anneal.policy:Anneal",
            trainer=Trainer(learner=f"{__name__}.anneal.learner:Annealing", seconds=_annealing_seconds),
        ),
        AttackPlugin(
            name="tilt",
            summary="Spends an episode's budget against a smoothed victim, learning from that victim's own noise",
            config=TiltConfig,
            needs=["vector-observations", "smoothing"],
            threat=adaptive_threat,
            factory=f"{__name__}.tilt:Tilt",
            trainer=_trainer("tilt:TiltLearner", 2, from_offset=True),
        ),
        AttackPlugin(
            name="rs",
            summary="Robust Sarsa: fits a critic to the victim, and takes gradient steps down it (Zhang et al. 2020)",
            citation="Zhang et al. Robust Deep Reinforcement Learning against Adversarial Perturbations on State "
            "Observations. NeurIPS 2020.",
            config=RsConfig,
            needs=["vector-observations", PLAIN_ACTIONS],
            threat=adaptive_threat,
            factory=f"{__name__}.rs:RobustSarsa",
            trainer=_trainer("rs:SarsaLearner", 2.5),
        ),
    ]
