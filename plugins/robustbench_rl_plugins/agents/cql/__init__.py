"""Conservative Q-learning."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, BuildContext, TrainConfig, Trainer, hookimpl


class CqlConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 1_000_000,
        "validations": 100,
        "hidden": 256,
        "samples": 10,
        "lr": 3e-4,
        "actor_lr": 3e-4,
        "final_lr": 1.0,
        "weight": 5.0,
        "pessimism": 1.0,
        "tau": 0.005,
        "n_step": 1,
        "standardize": False,
    }

    steps: int = Field(default=20_000, ge=1, le=10**9, description="gradient updates")
    hidden: int = Field(default=128, ge=1, le=4096, description="units in each hidden layer")
    layers: int = Field(default=2, ge=1, le=8, description="hidden layers")
    batch: int = Field(default=256, ge=1, le=65_536, description="transitions per update")
    samples: int = Field(default=1, ge=1, le=100, description="actions from each of the penalty's three samplers")
    weight: float = Field(default=1.0, ge=0, description="weight of the conservative penalty")
    alpha: float = Field(default=0.2, ge=0, description="entropy temperature")
    lr: float = Field(default=1e-3, gt=0, description="the critics' learning rate")
    actor_lr: float = Field(default=5e-4, gt=0, description="the actor's learning rate")
    final_lr: float = Field(default=0.1, ge=0, le=1, description="the share of each rate left, falling linearly")
    pessimism: float = Field(default=2.0, ge=0, description="half-gaps below the critics' mean; 1 is their minimum")
    gamma: float = Field(default=0.99, ge=0, le=1, description="discount")
    tau: float = Field(default=0.02, gt=0, le=1, description="Polyak rate of the target critics")
    n_step: int = Field(default=5, ge=1, le=100, description="rewards summed before bootstrapping")
    standardize: bool = Field(default=True, description="standardise observations by the dataset's statistics")


def _seconds(context: BuildContext[CqlConfig]) -> float:
    config = context.config
    return config.steps * (0.013 + 0.0015 * (config.hidden / 128) ** 2 * (3 * config.samples + 2))


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="cql",
            summary="Conservative Q-learning, trained offline (Kumar et al. 2020)",
            config=CqlConfig,
            needs=["continuous-actions", "vector-observations", "dataset"],
            offers=["critic"],
            factory=f"{__name__}.method:build",
            trainer=Trainer(learner=f"{__name__}.method:Cql", seconds=_seconds),
            usual_task="hopper-medium-replay",
        )
    ]
