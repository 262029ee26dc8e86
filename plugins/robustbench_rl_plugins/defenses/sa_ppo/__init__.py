"""State-adversarial PPO."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Trainer, hookimpl
from robustbench_rl_plugins.defenses.ramp_config import RampConfig

CITATION = (
    "Zhang et al. Robust Deep Reinforcement Learning against Adversarial Perturbations on State Observations. "
    "NeurIPS 2020."
)


class SaPpoConfig(RampConfig):
    paper: ClassVar[Mapping[str, Any]] = {"pgd_steps": 10}

    kappa: float = Field(default=0.1, ge=0, description="κ: the weight of the largest divergence within the ball")
    solver: Literal["pgd", "bounds"] = Field(
        default="pgd", description="find that divergence by sign steps (pgd), or bound it by intervals (bounds)"
    )
    pgd_steps: int = Field(default=1, ge=1, le=1_000, description="those sign steps")


def needs(config: SaPpoConfig) -> list[str]:
    return config.needs("policy-gradient", *(["interval-bounds"] if config.solver == "bounds" else []))


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="sa-ppo",
            title="SA-PPO",
            citation=CITATION,
            summary="PPO with a penalty on how far an error can move its actions (Zhang et al. 2020)",
            config=SaPpoConfig,
            needs=needs,
            agent_trainer=Trainer(coach=f"{__name__}.method:SaPpo"),
            usual_agent="ppo",
        )
    ]
