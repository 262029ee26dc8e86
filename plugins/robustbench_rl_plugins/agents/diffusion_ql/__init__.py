"""Diffusion Q-learning."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, AgentPlugin, Task, hookimpl
from robustbench_rl_plugins.agents.offline_config import ADROIT, CriticConfig, offline_agent

PAPER_BY_FAMILY: dict[str | None, dict[str, Any]] = {
    "halfcheetah": {"samples": 10},
    "kitchen": {"eta": 0.005},
    **{family: {"eta": 0.1, "actor_lr": 3e-5} for family in ADROIT},
}


class DiffusionQlConfig(CriticConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        **CriticConfig.paper,
        "layers": 3,
        "activation": "mish",
        "actor_lr": 3e-4,
        "diffusion_steps": 10,
        "eta": 1.0,
        "average": 0.995,
        "average_after": 1_000,
        "candidates": 50,
        "standardize": False,
    }
    full_on = ("hopper",)

    steps: int = Field(default=40_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=20, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=20, ge=1, le=10_000, description="episodes per validation")
    n_step: int = Field(default=10, ge=1, le=100, description="rewards summed before bootstrapping")
    activation: Literal["relu", "mish"] = Field(default="relu", description="mish is far slower on a CPU")
    actor_lr: float = Field(default=1e-3, gt=0, description="the actor's learning rate")
    diffusion_steps: int = Field(default=3, ge=1, le=100, description="T: steps in the chain that draws an action")
    eta: float = Field(default=0.3, ge=0, description="η: weight of the normalised Q against the cloning term")
    samples: int = Field(default=1, ge=1, le=100, description="actions in the target; several make it a max backup")
    average: float = Field(default=0.9, ge=0, lt=1, description="decay of the target actor, every 5 updates")
    average_after: int = Field(default=0, ge=0, description="updates before the target actor starts to move")
    candidates: Annotated[int, TEST_TIME] = Field(default=10, ge=1, le=1_000, description="actions at test time")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = PAPER_BY_FAMILY.get(task.family, {}) if given.get("preset") == "paper" else {}
        return super().defaults(task, given) | own


def _seconds(config: DiffusionQlConfig) -> float:
    return (0.002 + 0.001 * (config.hidden / 128) ** 2 * (config.layers - 1)) * (config.diffusion_steps + 3)


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "A diffusion policy guided by Q, trained offline (Wang et al. 2023)"
    citation = "Wang et al. Diffusion Policies as an Expressive Policy Class for Offline RL. ICLR 2023."
    return offline_agent(__name__, "diffusion-ql", "Diffusion-QL", summary, citation, DiffusionQlConfig, _seconds)
