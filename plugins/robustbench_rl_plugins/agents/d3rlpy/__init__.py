"""Agents of d3rlpy 2, read without it and without running anything that their files hold."""

from pathlib import Path

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Config, hookimpl


class D3rlpyConfig(Config):
    path: Path = Field(description="the .d3 file that algo.save or fit wrote")

    def names_code(self) -> bool:
        """The file is never unpickled freely."""
        return False


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="d3rlpy",
            summary="A d3rlpy .d3 file, with its scalers and critics",
            config=D3rlpyConfig,
            factory=f"{__name__}.method:D3rlpyPolicy",
            inspect=f"{__name__}.method:inspect",
        )
    ]
