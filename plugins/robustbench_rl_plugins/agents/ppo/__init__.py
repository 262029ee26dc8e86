"""Proximal policy optimisation: the agent that the robust online methods train."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, BuildContext, Task, TrainConfig, Trainer, hookimpl

# What differs from Hopper's settings, by family and preset.
BY_FAMILY: dict[str | None, dict[str, dict[str, Any]]] = {
    "walker2d": {"paper": {"lr": 4e-4}},
    "halfcheetah": {"compact": {"steps": 300, "gamma": 0.98, "std": 0.4}},
    "ant": {"compact": {"std": 0.3, "lr": 5e-4}},
}


class PpoAgentConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 976,
        "envs": 1,
        "gather": 2_048,
        "epochs": 10,
        "batch": 64,
        "lr": 3e-4,
        "std": 1.0,
    }

    steps: int = Field(default=500, ge=1, le=10**9, description="iterations, each of which plays and then learns")
    validations: int = Field(default=10, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    hidden: int = Field(default=64, ge=1, le=4096, description="units in each hidden layer, and in the LSTM")
    layers: int = Field(default=2, ge=1, le=8, description="hidden layers")
    memory: Literal["none", "averages", "lstm"] = Field(
        default="none", description="what the policy remembers: none, two moving averages of its input, or an lstm"
    )
    least_scale: float = Field(
        default=0.0, ge=0, le=1e9, description="added in quadrature to the std by which each input is divided"
    )
    envs: int = Field(default=64, ge=1, le=4096, description="environments stepped together")
    gather: int = Field(default=64, ge=2, le=65_536, description="steps of each environment in an iteration")
    epochs: int = Field(default=4, ge=1, le=1_000, description="passes over those steps")
    batch: int = Field(default=512, ge=1, le=65_536, description="steps in each gradient update")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate")
    final_lr: float = Field(default=0.0, ge=0, le=1, description="the share of lr that is left, falling linearly")
    hold: float = Field(default=0.0, ge=0, lt=1, description="the share of training before lr starts to fall")
    gamma: float = Field(default=0.99, ge=0, le=1, description="discount")
    end_penalty: float = Field(
        default=0.0, ge=0, le=1e9, description="the cost, in training, of an episode that ends before its time limit"
    )
    lam: float = Field(default=0.95, ge=0, le=1, description="λ of the generalised advantages")
    clip: float = Field(default=0.2, gt=0, description="how far the probability ratio may move from 1")
    entropy: float = Field(default=0.0, ge=0, description="the weight of the entropy bonus")
    std: float = Field(default=0.6, gt=0, description="the noise on continuous actions at the start, which is learned")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | BY_FAMILY.get(task.family, {}).get(given.get("preset", "compact"), {})


def seconds(context: BuildContext[PpoAgentConfig]) -> float:
    config = context.config
    played, simulator = config.envs * config.gather, 3e-6 if context.task.make_practice_envs else 1e-4
    update = (1e-3 + 1e-6 * config.batch * (config.hidden / 64) ** 2) * (4 if config.memory == "lstm" else 1)
    return config.steps * (played * simulator + 3e-4 * config.gather + config.epochs * played / config.batch * update)


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="ppo",
            title="PPO",
            citation="Schulman et al. Proximal Policy Optimization Algorithms. arXiv:1707.06347, 2017.",
            summary="Proximal policy optimisation, trained online (Schulman et al. 2017)",
            config=PpoAgentConfig,
            needs=["vector-observations"],
            offers=["critic", "coaching", "interval-bounds", "policy-gradient", "obs-std"],
            factory=f"{__name__}.policy:build",
            trainer=Trainer(learner=f"{__name__}.method:PpoLearner", seconds=seconds),
            usual_task="hopper",
        )
    ]
