"""State-adversarial DQN."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.ramp_config import FinetuneConfig, share, teachers
from robustbench_rl_plugins.defenses.sa_ppo import CITATION


class SaDqnConfig(FinetuneConfig):
    kappa: float = Field(default=0.005, ge=0, description="κ: the weight of the hinge")
    margin: float = Field(default=1.0, ge=0, description="the lead, within the ball, beyond which nothing is gained")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {} if dqn.sees_pixels(task) else {"finetune_share": 1.0}
        if given.get("preset") != "paper":
            own["finetune"] = dqn.sees_pixels(task)
            if task.env_id == "CartPole-v1":  # its Q values are so large that the paper's hinge is lost beside them
                own["kappa"] = 0.3
        return super().defaults(task, given) | own


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="sa-dqn",
            title="SA-DQN",
            citation=CITATION,
            summary="DQN with a hinge that keeps its best action ahead under any small error (Zhang et al. 2020)",
            config=SaDqnConfig,
            needs=lambda config: config.needs("discrete-actions", dqn.TRAINS_AS_DQN, "interval-bounds"),
            agent_trainer=Trainer(coach=f"{__name__}.method:SaDqn", share=share, teachers=teachers),
            usual_agent="dqn",
        )
    ]
