"""Batch-constrained Q-learning."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.offline_config import CriticConfig, offline_agent


class BcqConfig(CriticConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        **CriticConfig.paper,
        "hidden": 400,
        "taper": 0.75,
        "vae_hidden": 750,
        "lr": 1e-3,
        "samples": 10,
        "candidates": 100,
        "standardize": False,
    }
    full: ClassVar[Mapping[str, Any]] = {**CriticConfig.full, "steps": 60_000}

    steps: int = Field(default=12_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=12, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    taper: float = Field(default=1.0, gt=0, le=1, description="each hidden layer's width, as a share of the last's")
    vae_hidden: int = Field(default=128, ge=1, le=4096, description="units in each of the VAE's two hidden layers")
    phi: float = Field(default=0.05, ge=0, le=2, description="the most that an action is moved from the VAE's")
    lam: float = Field(default=0.75, ge=0, le=1, description="the target's weight on the lower critic")
    samples: int = Field(default=2, ge=1, le=100, description="proposals in the target")
    candidates: Annotated[int, TEST_TIME] = Field(default=10, ge=1, le=1_000, description="proposals at test time")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "Batch-constrained Q-learning, trained offline (Fujimoto et al. 2019)"
    citation = "Fujimoto, Meger and Precup. Off-Policy Deep Reinforcement Learning without Exploration. ICML 2019."
    return offline_agent(
        __name__,
        "bcq",
        "BCQ",
        summary,
        citation,
        BcqConfig,
        lambda c: 0.006 + 0.0013 * (c.hidden / 128) ** 2 * (c.samples + 4),
    )
