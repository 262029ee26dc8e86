"""Implicit Q-learning."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Task, hookimpl
from robustbench_rl_plugins.agents.offline_config import ADROIT, CriticConfig, offline_agent


class IqlConfig(CriticConfig):
    full_on = ("halfcheetah",)

    expectile: float = Field(default=0.7, gt=0, lt=1, description="τ: which expectile of Q the value learns")
    beta: float = Field(default=3.0, ge=0, description="inverse temperature of the advantage weights")
    deterministic: bool = Field(default=True, description="a weighted squared error in place of a likelihood")
    scale_rewards: bool = Field(default=True, description="scale the dataset's returns to a range of 1,000")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.get("preset") != "paper":
            return super().defaults(task, given)
        own: dict[str, Any] = {"deterministic": False, "scale_rewards": False}
        if task.family in ADROIT:
            own["expectile"] = 0.8
        elif task.family == "hopper" and task.defaults.get("grade") == "medium-expert":
            own |= {"expectile": 0.5, "beta": 6.0}
        elif task.family == "hopper" and task.defaults.get("grade") in ("medium", "medium-replay"):
            own = {"tau": 0.001}
        return super().defaults(task, given) | own


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "Implicit Q-learning, trained offline (Kostrikov et al. 2022)"
    citation = "Kostrikov, Nair and Levine. Offline Reinforcement Learning with Implicit Q-Learning. ICLR 2022."
    return offline_agent(
        __name__, "iql", "IQL", summary, citation, IqlConfig, lambda c: 0.004 + 0.004 * (c.hidden / 128) ** 2
    )
