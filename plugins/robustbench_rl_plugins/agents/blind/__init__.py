"""Agents that ignore their observations. An agent that has learned must beat them."""

from pydantic import Field

from robustbench_rl.plugin import BLIND, AgentPlugin, Config, hookimpl


class ConstantConfig(Config):
    action: float = Field(description="the discrete action's number, or the value of every dimension or part")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="random",
            title="Random actions",
            summary="Uniformly random actions",
            offers=[BLIND],
            factory=f"{__name__}.method:Random",
        ),
        AgentPlugin(
            name="constant",
            title="Constant action",
            summary="The same action at every step",
            config=ConstantConfig,
            offers=[BLIND],
            factory=f"{__name__}.method:Constant",
            inspect=f"{__name__}.method:inspect",
        ),
    ]
