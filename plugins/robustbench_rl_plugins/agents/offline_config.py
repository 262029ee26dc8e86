"""The keys that the offline agents share, and their registration."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Task, TrainConfig, Trainer

ADROIT = ("pen", "hammer", "door", "relocate")


class OfflineConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 1_000_000,
        "validations": 100,
        "hidden": 256,
        "lr": 3e-4,
        "final_lr": 1.0,
    }

    steps: int = Field(default=20_000, ge=1, le=10**9, description="gradient updates")
    hidden: int = Field(default=128, ge=1, le=4096, description="units in each hidden layer")
    layers: int = Field(default=2, ge=1, le=8, description="hidden layers")
    batch: int = Field(default=256, ge=1, le=65_536, description="transitions per update")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate")
    final_lr: float = Field(default=0.1, ge=0, le=1, description="the share of each rate left, falling linearly")
    standardize: bool = Field(default=True, description="standardise observations by the dataset's statistics")


class CriticConfig(OfflineConfig):
    paper: ClassVar[Mapping[str, Any]] = {**OfflineConfig.paper, "tau": 0.005, "n_step": 1}
    full: ClassVar[Mapping[str, Any]] = {"steps": 100_000, "validations": 40, "validation_episodes": 30}
    full_on: ClassVar[tuple[str, ...]] = ()
    """The families on whose medium-replay data `full` has the higher validation return."""

    gamma: float = Field(default=0.99, ge=0, le=1, description="discount")
    tau: float = Field(default=0.02, gt=0, le=1, description="Polyak rate of the target networks")
    n_step: int = Field(default=5, ge=1, le=100, description="rewards summed before bootstrapping")

    @classmethod
    def prefers_full(cls, task: Task) -> bool:
        return task.family in cls.full_on and task.defaults.get("grade") == "medium-replay"


def offline_agent(
    package: str,
    name: str,
    title: str,
    summary: str,
    citation: str,
    config: type[OfflineConfig],
    update_seconds: Callable[[Any], float],
) -> list[AgentPlugin]:
    """An agent whose package has a module `method` with `build` in it, and a `CqlLearner` for a `CqlConfig`."""
    learner = config.__name__.replace("Config", "Learner")
    return [
        AgentPlugin(
            name=name,
            title=title,
            summary=summary,
            citation=citation,
            config=config,
            needs=["continuous-actions", "vector-observations", "dataset"],
            offers=["critic"] if issubclass(config, CriticConfig) else [],
            factory=f"{package}.method:build",
            trainer=Trainer(
                learner=f"{package}.method:{learner}", seconds=lambda c: c.config.steps * update_seconds(c.config)
            ),
            usual_task="hopper-medium-replay",
        )
    ]
