"""Certified-radius-maximising policy training."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import BuildContext, DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.gaussian_aug import GaussianAugConfig, agent_defaults


class CampConfig(GaussianAugConfig):
    lam: float = Field(default=1.0, ge=0, description="λ: the weight of the hinge")
    eta: Annotated[float, Field(ge=0)] | Literal["range"] = Field(
        default="range", description="η: the Q gap to aim for; range is the batch's largest minus smallest Q"
    )
    form: Literal["released", "slides"] = Field(
        default="released", description="the loss as the authors' code has it, or as their talk does"
    )
    distill: bool = Field(default=False, description="start from, and imitate, the trained gaussian-aug agent")
    distill_share: float = Field(default=0.1, gt=0, le=1, description="the share of the agent's updates to distil for")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {"distill": dqn.sees_pixels(task)}
        if own["distill"] and given.get("preset") != "paper":
            own["eta"] = 1.0  # a teacher's gaps are tiny beside its range, whose gradient would flatten them further
        if task.family == "highway" and given.get("preset") != "paper":
            own["eta"] = 1.0  # under range, the last hidden layer dies and the agent only brakes
        return super().defaults(task, given) | own


def share(context: BuildContext[CampConfig]) -> float:
    """Of the agent's updates."""
    return context.config.distill_share if context.config.distill else 1.0


def teachers(context: BuildContext[CampConfig]) -> list[dict[str, str]]:
    return [{"defense": f"gaussian-aug:sigma={context.config.sigma}"}] if context.config.distill else []


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="camp",
            title="CAMP",
            citation="Wang et al. CAMP in the Odyssey: Provably Robust Reinforcement Learning with Certified Radius "
            "Maximization. USENIX Security 2025.",
            summary="Imitates a DQN while widening its Q gaps, for larger certified radii (Wang et al. 2025)",
            config=CampConfig,
            needs=["discrete-actions", dqn.TRAINS_AS_DQN],
            agent_trainer=Trainer(
                learner=f"{__name__}.method:Camp",
                seconds=lambda c: 1.6 * share(c) * dqn.seconds(c),
                share=share,
                teachers=teachers,
            ),
            agent_defaults=agent_defaults,
            smoothing=CampConfig.test_sigma,
            usual_agent="dqn",
        )
    ]
