"""Robust adversarial loss."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import Before, BuildContext, DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.agents.dqn import sees_pixels
from robustbench_rl_plugins.defenses.ramp_config import FinetuneConfig, share, teachers

PAPER: dict[str, Any] = {"kappa": 0.5, "advantages": "raw", "wait": 0.33}  # for PPO
PAPER_SHARE = 2_000 / 976  # its iterations, over PPO's


class RadialConfig(FinetuneConfig):
    kappa: float = Field(default=0.9, gt=0, le=1, description="κ: the usual loss's weight; the worst case's is 1 − κ")
    advantages: Annotated[Literal["standardised", "raw"], Before("standardised")] = Field(
        default="standardised", description="in PPO's worst-case loss: standardised, or raw as the authors have them"
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {"kappa": 0.8, "finetune": True} if task.discrete else {}
        if given.get("preset") == "paper" and not task.discrete:
            own = PAPER | ({"eps": 0.075} if task.family == "walker2d" else {})
        return super().defaults(task, given) | own | ({} if sees_pixels(task) else {"finetune_share": 1.0})


def own_share(context: BuildContext[RadialConfig]) -> float:
    return share(context) * (PAPER_SHARE if context.config.preset == "paper" and not context.task.discrete else 1)


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="radial",
            title="RADIAL",
            citation="Oikarinen et al. Robust Deep Reinforcement Learning through Adversarial Loss. NeurIPS 2021.",
            summary="PPO or DQN with a second loss, at the worst that interval bounds allow (Oikarinen et al. 2021)",
            config=RadialConfig,
            needs=lambda config: config.needs("interval-bounds"),
            agent_trainer=Trainer(coach=f"{__name__}.method:Radial", share=own_share, teachers=teachers),
            usual_agent="ppo",
        )
    ]
