"""Checkpoints of Stable-Baselines3, read without it and without running anything that they hold."""

from pathlib import Path

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, Config, hookimpl


class Sb3Config(Config):
    path: Path = Field(description="the .zip that model.save wrote")
    normalize: Path | None = Field(default=None, description="its VecNormalize file, if it was trained with one")

    def names_code(self) -> bool:
        """Neither file is ever unpickled freely."""
        return False


def _offers(config: Sb3Config) -> list[str]:
    from robustbench_rl_plugins.agents.sb3.archive import Archive

    return [] if Archive.open(config.path).family == "on-policy" else ["critic"]


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="sb3",
            summary="A Stable-Baselines3 zip: PPO, A2C, TRPO, SAC, TQC, TD3, DDPG or DQN",
            config=Sb3Config,
            offers=_offers,
            factory=f"{__name__}.method:Sb3Policy",
            inspect=f"{__name__}.method:inspect",
        )
    ]
