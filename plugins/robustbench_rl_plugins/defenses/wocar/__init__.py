"""Worst-case-aware robust RL."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.defenses.sa_ppo import SaPpoConfig, needs

BY_FAMILY: dict[str | None, dict[str, float]] = {"halfcheetah": {"weight": 0.5}, "walker2d": {"power": 3}}


class WocarConfig(SaPpoConfig):
    weight: float = Field(default=0.8, ge=0, description="the final weight of the worst-case Q in the advantage")
    power: float = Field(default=1, gt=0, le=100, description="that weight rises as this power of the share trained")
    box_eps: float = Field(
        default=0.01, ge=0, le=1e6, description="the radius, at most eps, within which that Q's actions are bounded"
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | BY_FAMILY.get(task.family, {})


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="wocar",
            title="WocaR",
            citation="Liang et al. Efficient Adversarial Training without Attacking: Worst-Case-Aware Robust "
            "Reinforcement Learning. NeurIPS 2022.",
            summary="sa-ppo that also prefers the actions with the best worst-case value (Liang et al. 2022)",
            revision=2,
            config=WocarConfig,
            needs=lambda config: ["continuous-actions", "vector-observations", "interval-bounds", *needs(config)],
            agent_trainer=Trainer(coach=f"{__name__}.method:Wocar"),
            usual_agent="ppo",
        )
    ]
