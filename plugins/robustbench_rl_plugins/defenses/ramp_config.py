"""The keys of the defenses that train an agent against errors within an ℓ∞ ball, which grows as it learns."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import Before, BuildContext, PresetConfig, Task
from robustbench_rl_plugins.agents.dqn import sees_pixels

PAPERS = {"walker2d": 0.05, "halfcheetah": 0.15, "ant": 0.15}
"""Their radii, where those are not Hopper's."""
DISCRETE_EPS = 0.05


class RampConfig(PresetConfig):
    eps: float = Field(default=0.075, ge=0, le=1e6, description="the ball's final radius; the task sets the default")
    units: Literal["raw", "policy-std"] = Field(
        default="policy-std", description="raw, or policy-std: multiples of the policy's own std of each dimension"
    )
    ramp: float = Field(default=0.75, ge=0, le=1, description="the share of training by which the radius has risen")
    wait: Annotated[float, Before(0.0)] = Field(
        default=0.0, ge=0, lt=1, description="the share of that ramp for which it stays at 0"
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {"eps": PAPERS[task.family]} if task.family in PAPERS else {}
        if sees_pixels(task):
            low, high = task.observation_range or (0, 1)
            own = {"eps": (high - low) / 255, "units": "raw"}
        elif task.discrete:
            own = {"eps": DISCRETE_EPS, "units": "raw"}
        return super().defaults(task, given) | own

    def needs(self, *names: str) -> list[str]:
        """These, and what its units need."""
        return [*names, *(["obs-std"] if self.units == "policy-std" else [])]


class FinetuneConfig(RampConfig):
    finetune: bool = Field(default=False, description="carry on from the undefended agent, and not from the start")
    finetune_share: float = Field(default=0.3, gt=0, le=10, description="the share of the agent's updates to do so for")


def share(context: BuildContext[FinetuneConfig]) -> float:
    return context.config.finetune_share if context.config.finetune else 1.0


def teachers(context: BuildContext[FinetuneConfig]) -> list[dict[str, str]]:
    return [{"defense": "none"}] if context.config.finetune else []
