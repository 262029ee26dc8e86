"""Agents of d3rlpy 2, read without it and without running anything that their files hold."""

from pathlib import Path

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.checkpoint_config import CheckpointConfig


class D3rlpyConfig(CheckpointConfig):
    path: Path = Field(description="the .d3 file that algo.save or fit wrote")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="d3rlpy",
            summary="A d3rlpy .d3 file, with its scalers and critics",
            revision=2,
            config=D3rlpyConfig,
            factory=f"{__name__}.method:D3rlpyPolicy",
            inspect=f"{__name__}.method:inspect",
        )
    ]
