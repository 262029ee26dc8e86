"""Tasks over a user's own environment or dataset."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from robustbench_rl.plugin import TEST_TIME, Config, TaskPlugin, hookimpl
from robustbench_rl_plugins.tasks.outside.options import canonical, read, texts


class EnvConfig(Config):
    horizon: int | None = Field(default=None, ge=1, le=10**7, description="steps; default: the env's own limit")
    min_return: Annotated[float | None, TEST_TIME] = Field(
        default=None, description="a floor that no return can go below, for certify"
    )
    max_return: Annotated[float | None, TEST_TIME] = Field(
        default=None, description="the highest possible return, for certify"
    )
    options: str = Field(
        default="", description="""the env's arguments, as in options="g=2, config={'a': 1}", or a .json file of them"""
    )
    attackable: Annotated[str, TEST_TIME] = Field(
        default="", description="the keys of a Dict observation that attacks may change, joined by +; default: all"
    )
    reward: Literal["own", "wrapped"] = Field(
        default="own", description="own, the innermost environment's; or wrapped, as its wrappers change it"
    )
    masks: bool = Field(default=True, description="rule out the actions that the environment masks")

    @field_validator("options")
    @classmethod
    def _spell_options(cls, given: str) -> str:
        return canonical(given)

    @field_validator("attackable")
    @classmethod
    def _spell_keys(cls, given: str) -> str:
        keys = {key.strip() for key in re.split("[+,]", given)} - {""}
        if given and not keys:
            raise ValueError("it names no key. Write attackable=KEY, or attackable=KEY+KEY")
        return "+".join(sorted(keys))

    def names_code(self) -> bool:
        """An environment may import whatever a text among its options names, as highway-env does."""
        return any(texts(read(self.options)))


class GymConfig(EnvConfig):
    id: str = Field(description="a Gymnasium id, or module:Id to import the module that registers it")

    def names_code(self) -> bool:
        return ":" in self.id or super().names_code()


class MinariConfig(EnvConfig):
    id: str = Field(description="a Minari id; downloaded if it is not on this machine")
    env: str | None = Field(default=None, description="a Gymnasium id, in place of the dataset's own")

    def names_code(self) -> bool:
        return ":" in (self.env or "") or super().names_code()


class D4rlConfig(EnvConfig):
    path: Path = Field(description="an HDF5 file in D4RL's layout")
    env: str = Field(description="the Gymnasium id that the data came from")

    def names_code(self) -> bool:
        return ":" in self.env or super().names_code()


class FactoryConfig(EnvConfig):
    factory: str = Field(description="module:function or file.py:function, which returns a new gymnasium.Env")
    dataset: str | None = Field(default=None, description="the Minari id of a dataset from it, for offline methods")

    def names_code(self) -> bool:
        return True


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    return [
        TaskPlugin(
            name="gym",
            summary="Any registered Gymnasium environment",
            config=GymConfig,
            factory=f"{__name__}.gym:build",
            sources=f"{__name__}.gym:sources",
            adopt=f"{__name__}.live:adopt",
        ),
        TaskPlugin(
            name="python",
            summary="Your own environment and wrappers, from a function",
            revision=2,
            config=FactoryConfig,
            factory=f"{__name__}.python:build",
            sources=f"{__name__}.python:sources",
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
