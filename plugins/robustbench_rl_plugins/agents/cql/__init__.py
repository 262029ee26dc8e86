"""Conservative Q-learning."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Task, hookimpl
from robustbench_rl_plugins.agents.offline_config import CriticConfig, offline_agent

# What the small networks need, where that differs from Hopper.
SMALL_BY_FAMILY: dict[str | None, dict[str, Any]] = {
    "walker2d": {"weight": 10.0, "pessimism": 1.0},
    "halfcheetah": {"weight": 5.0, "pessimism": 1.0, "n_step": 2, "validation_episodes": 5},
}
# Hopper's grades that hold only one or two gaits. With a light penalty, the agent there learns only to stand.
NARROW_GRADES, NARROW = ("medium", "medium-expert", "expert"), {"weight": 10.0, "pessimism": 1.0}


class CqlConfig(CriticConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        **CriticConfig.paper,
        "samples": 10,
        "actor_lr": 3e-4,
        "weight": 5.0,
        "pessimism": 1.0,
        "standardize": False,
    }
    full_on = ("hopper", "halfcheetah")

    samples: int = Field(default=1, ge=1, le=100, description="actions from each of the penalty's three samplers")
    weight: float = Field(default=1.0, ge=0, description="weight of the conservative penalty")
    alpha: float = Field(default=0.2, ge=0, description="entropy temperature")
    actor_lr: float = Field(default=5e-4, gt=0, description="the actor's learning rate")
    pessimism: float = Field(default=2.0, ge=0, description="half-gaps below the critics' mean; 1 is their minimum")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = SMALL_BY_FAMILY.get(task.family, NARROW if task.defaults.get("grade") in NARROW_GRADES else {})
        return super().defaults(task, given) | ({} if given.get("preset") == "paper" else own)


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "Conservative Q-learning, trained offline (Kumar et al. 2020)"
    citation = "Kumar et al. Conservative Q-Learning for Offline Reinforcement Learning. NeurIPS 2020."
    return offline_agent(
        __name__,
        "cql",
        "CQL",
        summary,
        citation,
        CqlConfig,
        lambda c: 0.008 + 0.0015 * (c.hidden / 128) ** 2 * (3 * c.samples + 2),
    )
