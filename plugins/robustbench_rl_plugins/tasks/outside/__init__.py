"""Tasks over a user's own environment or dataset."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, Config, TaskPlugin, hookimpl


class EnvConfig(Config):
    horizon: int | None = Field(default=None, ge=1, le=10**7, description="steps; default: the env's own limit")
    min_return: Annotated[float | None, TEST_TIME] = Field(
        default=None, description="a floor that no return can go below, for certify"
    )
    max_return: Annotated[float | None, TEST_TIME] = Field(
        default=None, description="the highest possible return, for certify"
    )


class GymConfig(EnvConfig):
    id: str = Field(description="a Gymnasium id, or module:Id to import the module that registers it")

    def names_code(self) -> bool:
        return ":" in self.id


class MinariConfig(EnvConfig):
    id: str = Field(description="a Minari id; downloaded if it is not on this machine")
    env: str | None = Field(default=None, description="a Gymnasium id, in place of the dataset's own")

    def names_code(self) -> bool:
        return ":" in (self.env or "")


class D4rlConfig(EnvConfig):
    path: Path = Field(description="an HDF5 file in D4RL's layout")
    env: str = Field(description="the Gymnasium id that the data came from")

    def names_code(self) -> bool:
        return ":" in self.env


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    return [
        TaskPlugin(
            name="gym",
            summary="Any registered Gymnasium environment with array observations",
            config=GymConfig,
            factory=f"{__name__}.gym:build",
            sources=f"{__name__}.gym:sources",
        ),
        TaskPlugin(
            name="minari",
            summary="A Minari dataset, and its environment",
            config=MinariConfig,
            factory=f"{__name__}.minari:build",
            sources=f"{__name__}.gym:sources",
            usual_agent="cql",
        ),
        TaskPlugin(
            name="d4rl",
            summary="A D4RL-style HDF5 file, and an environment",
            config=D4rlConfig,
            factory=f"{__name__}.d4rl:build",
            sources=f"{__name__}.gym:sources",
            usual_agent="cql",
        ),
    ]
