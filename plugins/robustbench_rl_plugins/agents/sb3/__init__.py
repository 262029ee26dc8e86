"""Checkpoints of Stable-Baselines3, read without it and without running anything that they hold."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from robustbench_rl.plugin import AgentPlugin, Config, hookimpl


class Sb3Config(Config):
    path: Path = Field(description="the .zip that model.save wrote, or the folder of a run")
    normalize: Literal["none"] | Path | None = Field(
        default=None, description="its VecNormalize file, an .npz of mean and var, or none; default: its run's"
    )
    config: Path | None = Field(default=None, description="the zoo's config.yml, with its wrappers; default: its run's")
    search: bool = Field(default=True, description="look beside the zip for its run's statistics and config.yml")
    deterministic: bool = Field(default=True, description="false samples actions, as predict does by default")
    padding: Literal["zeros", "repeat"] | None = Field(
        default=None, description="what fills its frame stack at first; default: zeros, as in VecFrameStack"
    )
    time_limit: int | None = Field(
        default=None, ge=1, description="steps over which its time feature runs down; default: the env's own limit"
    )

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Every file that is found becomes a key's value, so it is hashed and sent to workers like any other."""
        from robustbench_rl_plugins.agents.sb3.runs import locate

        return locate(given) if "path" in given else given

    def names_code(self) -> bool:
        """No file is ever unpickled freely, and no tag of a YAML file is run."""
        return False


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="sb3",
            title="SB3",
            summary="A zip or a zoo run of Stable-Baselines3 or sb3-contrib",
            config=Sb3Config,
            factory=f"{__name__}.method:build",
            inspect=f"{__name__}.method:inspect",
            adopt=f"{__name__}.live:adopt",
            revision=2,
        )
    ]
