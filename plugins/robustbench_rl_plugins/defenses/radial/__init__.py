"""Robust adversarial loss."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.agents.dqn import sees_pixels
from robustbench_rl_plugins.defenses.ramp_config import FinetuneConfig, share, teachers


class RadialConfig(FinetuneConfig):
    paper: ClassVar[Mapping[str, Any]] = {"kappa": 0.5}

    kappa: float = Field(default=0.9, gt=0, le=1, description="κ: the usual loss's weight; the worst case's is 1 − κ")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = {"kappa": 0.8, "finetune": True} if task.discrete else {}
        return super().defaults(task, given) | own | ({} if sees_pixels(task) else {"finetune_share": 1.0})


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
            agent_trainer=Trainer(coach=f"{__name__}.method:Radial", share=share, teachers=teachers),
            usual_agent="ppo",
        )
    ]
