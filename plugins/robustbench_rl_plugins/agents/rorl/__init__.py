"""Robust offline RL."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Task, hookimpl
from robustbench_rl_plugins.agents.offline_config import CriticConfig, offline_agent

# By family, and by grade where that matters: the DMBP paper's values of these keys.
KEYS = ("policy_weight", "radius", "ood_weight", "lam", "final_lam", "lam_decay")
PAPER: dict[str | None, tuple[float, ...]] = {
    "halfcheetah": (0.1, 0.001, 0.0, 0.0, 0.0, 0.0),
    "halfcheetah-expert": (0.1, 0.005, 0.0, 0.0, 0.0, 0.0),
    "hopper": (0.1, 0.005, 0.5, 0.1, 0.0, 1e-6),
    "hopper-medium": (0.1, 0.005, 0.5, 2.0, 0.1, 1e-6),
    "hopper-medium-expert": (0.1, 0.005, 0.5, 3.0, 1.0, 1e-6),
    "hopper-expert": (0.1, 0.005, 0.5, 4.0, 1.0, 1e-6),
    "walker2d": (1.0, 0.01, 0.1, 0.1, 0.1, 0.0),
    "walker2d-expert": (1.0, 0.005, 0.5, 1.0, 0.7, 1e-6),
    "pen": (1.0, 0.005, 0.5, 2.0, 2.0, 0.0),
    "door": (1.0, 0.005, 0.5, 1.5, 1.5, 0.0),
    "hammer": (1.0, 0.005, 0.5, 1.0, 0.5, 1e-6),
    "kitchen": (1.0, 0.005, 0.5, 1.0, 0.5, 1e-6),
    "relocate": (1.0, 0.001, 0.5, 3.0, 2.0, 2e-6),
}
# Five small critics disagree too little for the paper's λ to keep the policy near the data.
FEW_CRITICS = {"ood_weight": 0.5, "lam": 10.0, "final_lam": 10.0, "lam_decay": 0.0}


class RorlConfig(CriticConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        **CriticConfig.paper,
        "steps": 3_000_000,
        "layers": 3,
        "critics": 10,
        "samples": 20,
        "smoothed": 1.0,
        "standardize": False,
    }
    full: ClassVar[Mapping[str, Any]] = {**CriticConfig.full, "steps": 60_000}
    full_on = ("hopper",)

    steps: int = Field(default=15_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=15, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    critics: int = Field(default=5, ge=2, le=100, description="critics, whose minimum is trusted")
    samples: int = Field(default=4, ge=1, le=100, description="n: perturbed states for each term")
    smoothed: float = Field(default=0.125, gt=0, le=1, description="the share of a batch that the terms cover")
    radius: float = Field(default=0.005, ge=0, description="ε of the critics' and the policy's smoothing")
    critic_weight: float = Field(default=1e-4, ge=0, description="weight of the critics' smoothing")
    policy_weight: float = Field(default=0.1, ge=0, description="weight of the policy's smoothing")
    ood_radius: float = Field(default=0.01, ge=0, description="ε of the out-of-distribution term")
    ood_weight: float = Field(default=0.5, ge=0, description="weight of that term")
    lam: float = Field(default=0.1, ge=0, description="λ: stds of the critics by which that term lowers them")
    final_lam: float = Field(default=0.0, ge=0, description="the floor of λ")
    lam_decay: float = Field(default=1e-6, ge=0, description="how much λ falls at each update")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = super().defaults(task, given)
        if values := PAPER.get(f"{task.family}-{task.defaults.get('grade')}") or PAPER.get(task.family):
            own |= dict(zip(KEYS, values, strict=True))
        if given.get("preset") != "paper":
            return own | FEW_CRITICS
        if task.family == "halfcheetah":
            own["samples"] = 10
        return own


def _seconds(config: RorlConfig) -> float:
    network = (config.hidden / 128) ** 2 * (config.layers - 1)
    return 0.009 + 0.0007 * network * config.critics * (2 + 2 * config.samples * config.smoothed)


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "An ensemble SAC with smoothed critics and policy, trained offline (Yang et al. 2022)"
    citation = "Yang et al. RORL: Robust Offline Reinforcement Learning via Conservative Smoothing. NeurIPS 2022."
    return offline_agent(__name__, "rorl", "RORL", summary, citation, RorlConfig, _seconds)
