"""`lookahead`: an attack on discrete actions that tries its flips in copies of the simulator before it pays."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from robustbench_rl.plugin import UNMASKED_ACTIONS, AttackPlugin, Task, hookimpl
from robustbench_rl_plugins.attacks import NormedConfig, adaptive_threat


class LookaheadConfig(NormedConfig):
    width: int = Field(
        default=32, ge=2, le=1_024, description="futures compared at once for each episode; the default is 3 on images"
    )
    steps: int = Field(default=8, ge=1, le=1_000, description="the most gradient steps to force one action")
    samples: int = Field(default=4, ge=1, le=1_000, description="draws averaged, if the victim is random")
    depth: int = Field(
        default=50, ge=1, le=10_000, description="where chance has a part: steps for which a copy is played on"
    )
    trials: int = Field(
        default=8, ge=4, le=1_000, description="where chance has a part: the most copies that try one run of actions"
    )
    threshold: float = Field(
        default=2.0,
        ge=0,
        description="where chance has a part: look ahead wherever the Q gap is this many times its mean so far",
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(task, given) | ({"width": 3} if "image-observations" in task.offers else {})


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    return [
        AttackPlugin(
            name="lookahead",
            summary="Forces the discrete actions that do the most harm in copies of the simulator",
            config=LookaheadConfig,
            needs=["discrete-actions", "copyable-simulators", UNMASKED_ACTIONS],
            threat=adaptive_threat,
            factory=f"{__name__}.method:Lookahead",
        )
    ]
