"""TD3 with behaviour cloning."""

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.offline_config import CriticConfig, offline_agent


class Td3BcConfig(CriticConfig):
    full_on = ("hopper", "walker2d", "halfcheetah")

    alpha: float = Field(default=2.5, ge=0, description="weight of the normalised Q against the cloning term")
    noise: float = Field(default=0.2, ge=0, description="std of the noise on the target's action")
    noise_clip: float = Field(default=0.5, ge=0, description="the largest that noise may be")
    actor_every: int = Field(default=2, ge=1, description="updates between those of the actor and the targets")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    summary = "TD3 with a cloning term, trained offline (Fujimoto and Gu 2021)"
    citation = "Fujimoto and Gu. A Minimalist Approach to Offline Reinforcement Learning. NeurIPS 2021."
    return offline_agent(
        __name__, "td3bc", "TD3+BC", summary, citation, Td3BcConfig, lambda c: 0.003 + 0.003 * (c.hidden / 128) ** 2
    )
