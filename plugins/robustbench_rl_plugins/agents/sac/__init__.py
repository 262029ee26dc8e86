"""Soft actor-critic: the online agent whose snapshots make the locomotion datasets."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Task, TrainConfig, Trainer, hookimpl

# What the compact preset needs to reach expert level, where that differs from Hopper.
COMPACT_BY_FAMILY: dict[str | None, dict[str, Any]] = {
    "hopper": {"n_step": 5, "pessimism": 2.0, "final_lr": 0.1, "buffer": 200_000},
    "walker2d": {"steps": 90_000},
    "halfcheetah": {"steps": 140_000, "n_step": 1, "pessimism": 0.5, "final_lr": 0.2},
}


class SacConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 1_000_000,
        "hidden": 256,
        "lr": 3e-4,
        "tau": 0.005,
        "n_step": 1,
        "envs": 1,
        "actor_every": 1,
        "standardize": False,
    }

    steps: int = Field(default=60_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=50, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=5, ge=1, le=10_000, description="episodes per validation")
    hidden: int = Field(default=128, ge=1, le=4096, description="units in each hidden layer")
    layers: int = Field(default=2, ge=1, le=8, description="hidden layers")
    batch: int = Field(default=256, ge=1, le=65_536, description="transitions per update")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate")
    final_lr: float = Field(default=1.0, ge=0, le=1, description="the share of lr that is left, falling linearly")
    pessimism: float = Field(default=1.0, ge=0, description="half-gaps below the critics' mean; 1 is their minimum")
    gamma: float = Field(default=0.99, ge=0, le=1, description="discount")
    tau: float = Field(default=0.03, gt=0, le=1, description="Polyak rate of the target critics")
    n_step: int = Field(default=3, ge=1, le=100, description="rewards summed before bootstrapping")
    envs: int = Field(default=8, ge=1, le=1024, description="environments, each stepped once per update")
    buffer: int = Field(default=1_000_000, ge=1_000, le=10**8, description="replay capacity, in steps")
    warmup: int = Field(default=5_000, ge=0, le=10**6, description="random steps before the first update")
    actor_every: int = Field(default=2, ge=1, description="updates between those of the actor")
    standardize: bool = Field(default=True, description="keep running observation statistics")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) or dict(COMPACT_BY_FAMILY.get(task.family, {}))


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="sac",
            title="SAC",
            citation="Haarnoja et al. Soft Actor-Critic Algorithms and Applications. arXiv:1812.05905, 2018.",
            summary="Soft actor-critic, trained online (Haarnoja et al. 2018)",
            config=SacConfig,
            needs=["continuous-actions", "vector-observations"],
            offers=["critic", "coaching", "obs-std"],
            factory="robustbench_rl_plugins.agents.actor_critic:ActorCritic",
            trainer=Trainer(
                learner=f"{__name__}.method:Sac",
                seconds=lambda c: c.config.steps * (0.009 + 0.005 * (c.config.hidden / 128) ** 2),
            ),
            usual_task="hopper",
        )
    ]
