"""Models of CleanRL's PyTorch scripts, read without it and without running anything that their files hold."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.checkpoint_config import CheckpointConfig


class CleanRlConfig(CheckpointConfig):
    path: Path = Field(description="the .cleanrl_model file, or any that torch.save wrote of its state dicts")
    normalize: Literal["none"] | Path | None = Field(
        default=None, description="an .npz of the observations' mean and var, or none; default: the file's obs_rms"
    )
    deterministic: bool = Field(default=True, description="false samples the actions of PPO and SAC")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="cleanrl",
            title="CleanRL",
            summary="A CleanRL model: PPO, SAC, TD3, DDPG, DQN or C51",
            revision=2,
            config=CleanRlConfig,
            factory=f"{__name__}.method:CleanRlPolicy",
            inspect=f"{__name__}.method:inspect",
        )
    ]
