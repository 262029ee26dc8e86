"""Alternating training with learned adversaries."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from robustbench_rl.plugin import BuildContext, DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.defenses.sa_ppo import SaPpoConfig, needs

PAPER_SHARE = 2_441 / 976  # its iterations, over PPO's. On Ant, it takes twice as many


class AtlaConfig(SaPpoConfig):
    paper: ClassVar[Mapping[str, Any]] = {"pgd_steps": 2}

    kappa: float = Field(default=0.3, ge=0, description="κ: the weight of sa-ppo's penalty; 0 leaves it out")
    adversary: Literal["sa-rl", "pa-ad"] = Field(
        default="sa-rl", description="the attacker chooses the error (sa-rl), or where to push the action (pa-ad)"
    )
    adversary_lr: float = Field(default=1e-3, gt=0, description="the attacker's learning rate")
    adversary_epochs: int = Field(default=3, ge=1, le=1_000, description="its passes over each iteration's steps")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | ({"kappa": 0.03} if task.family == "halfcheetah" else {})


def agent_defaults(context: BuildContext[AtlaConfig]) -> dict[str, Any]:
    return {"memory": "lstm"} if context.config.preset == "paper" else {}


def share(context: BuildContext[AtlaConfig]) -> float:
    return PAPER_SHARE * (2 if context.task.family == "ant" else 1) if context.config.preset == "paper" else 1


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="atla",
            title="ATLA",
            citation="Zhang et al. Robust Reinforcement Learning on State Observations with Learned Optimal Adversary. "
            "ICLR 2021.",
            summary="PPO trained against an attacker that learns along with it (Zhang et al. 2021)",
            config=AtlaConfig,
            needs=lambda config: ["vector-observations", *needs(config)],
            agent_trainer=Trainer(coach=f"{__name__}.method:Atla", share=share),
            agent_defaults=agent_defaults,
            usual_agent="ppo",
        )
    ]
