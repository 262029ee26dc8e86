"""Models of CleanRL's PyTorch scripts, read without it and without running anything that their files hold."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from robustbench_rl.plugin import AgentPlugin, Config, hookimpl


class CleanRlConfig(Config):
    path: Path = Field(description="the .cleanrl_model file, or any that torch.save wrote of its state dicts")
    normalize: Literal["none"] | Path | None = Field(
        default=None, description="an .npz of the observations' mean and var, or none; default: the file's obs_rms"
    )
    deterministic: bool = Field(default=True, description="false samples the actions of PPO and SAC")

    @field_validator("normalize", mode="before")
    @classmethod
    def _none(cls, value: Any) -> Any:
        return "none" if value and str(value).lower() in ("none", "false") else value

    def names_code(self) -> bool:
        """Neither file is ever unpickled freely."""
        return False


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="cleanrl",
            summary="A CleanRL model: PPO, SAC, TD3, DDPG, DQN or C51",
            revision=2,
            config=CleanRlConfig,
            factory=f"{__name__}.method:CleanRlPolicy",
            inspect=f"{__name__}.method:inspect",
        )
    ]
