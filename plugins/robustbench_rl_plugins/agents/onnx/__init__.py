"""Policies that were exported to ONNX, played by ONNX Runtime."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, hookimpl
from robustbench_rl_plugins.agents.checkpoint_config import CheckpointConfig


class OnnxConfig(CheckpointConfig):
    path: Path = Field(description="the .onnx file")
    normalize: Literal["none"] | Path | None = Field(
        default=None, description="an .npz of the observations' mean and var, a VecNormalize file, or none"
    )
    actions: Literal["clip", "rescale", "tanh"] | None = Field(
        default=None, description="clip to the bounds, rescale from −1 to 1, or apply tanh and then rescale"
    )
    white: float | None = Field(default=None, gt=0, description="for images: the value that it takes for a white pixel")
    input: str | None = Field(default=None, description="the inputs that share an observation, in order, joined by +")
    output: str | None = Field(default=None, description="the output that holds the actions or their scores")


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="onnx",
            title="ONNX",
            summary="An ONNX export, as from RLlib, Isaac Lab, ML-Agents or SB3",
            config=OnnxConfig,
            factory=f"{__name__}.method:build",
            inspect=f"{__name__}.method:inspect",
        )
    ]
