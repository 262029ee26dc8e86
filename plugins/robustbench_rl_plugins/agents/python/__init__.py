"""A user's own policy, from a function in a module or a file."""

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Config, hookimpl


class PythonConfig(Config):
    factory: str = Field(description="module:function or file.py:function, called with the two spaces")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="python",
            title="Python",
            summary="Your own module or callable, from observations to actions",
            revision=2,
            config=PythonConfig,
            factory=f"{__name__}.method:build",
            inspect=f"{__name__}.method:inspect",
            sources=lambda context: [context.config.factory],
        )
    ]
