"""Certified-radius-maximising policy training."""

from typing import Annotated, Literal

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.smoothing import NoisyTrainingConfig


class CampConfig(NoisyTrainingConfig):
    lam: float = Field(default=1.0, ge=0, description="λ: the weight of the hinge")
    eta: Annotated[float, Field(ge=0)] | Literal["range"] = Field(
        default="range", description="η: the Q gap to aim for; range is the batch's largest minus smallest Q"
    )
    form: Literal["released", "slides"] = Field(
        default="released", description="the loss as the authors' code has it, or as their talk does"
    )
    distill: bool = Field(default=False, description="start from, and imitate, the trained gaussian-aug agent")


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="camp",
            summary="Imitates a DQN while widening its Q gaps, for larger certified radii (Wang et al. 2025)",
            config=CampConfig,
            needs=["discrete-actions", dqn.TRAINS_AS_DQN],
            agent_trainer=Trainer(
                learner=f"{__name__}.method:Camp", seconds=lambda c: 1.6 * dqn.seconds(c.agent_config)
            ),
            smoothing=CampConfig.test_sigma,
            usual_agent="dqn",
        )
    ]
