"""Behaviour cloning."""

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.offline_config import OfflineConfig, offline_agent


class BcConfig(OfflineConfig):
    validations: int = Field(default=5, ge=1, le=1_000, description="checkpoints compared, evenly spaced")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "Behaviour cloning: regression on the dataset's actions"
    citation = "Pomerleau. ALVINN: An Autonomous Land Vehicle in a Neural Network. NeurIPS 1988."
    return offline_agent(
        __name__, "bc", "BC", summary, citation, BcConfig, lambda c: 0.001 + 0.0006 * (c.hidden / 128) ** 2
    )
