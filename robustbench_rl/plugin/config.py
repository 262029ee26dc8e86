"""Typed, frozen configs. Their fields are the keys of a spec."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

from robustbench_rl.plugin.task import Task
from robustbench_rl.plugin.threat import Threat
from robustbench_rl.seeds import SEED_LIMIT

TEST_TIME = "test-time"
"""Marks a key that does not affect training, as in `k: Annotated[int, TEST_TIME] = 4`."""

SHORTHAND = "shorthand"
"""Marks a key that only fills in other keys, as `preset` does. Results and weights go by those others."""


@dataclass(frozen=True)
class Before:
    """Marks a key that was added later, with the value that gives the earlier behaviour, where its default does not.

    Stored files that lack the key are read as having this value: `shift: Annotated[float, Before(0.0)] = 0.04`.
    """

    value: Any


class Config(BaseModel):
    """A component's keys. Results and weights record every value, so a default may change.

    A field is a number, a bool, a string, a `Literal`, or a `Path`, whose file is hashed into results.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that depend on the task, or on the keys that were given."""
        return {}

    def unused(self, threat: Threat) -> Collection[str]:
        """The keys that have no effect under this threat. Victims that differ only in these share their attackers."""
        return ()

    def names_code(self) -> bool:
        """Whether building the component may import or run something that a value names.

        `verify` builds such a component only with `--trust`. Unless overridden, any free text or path counts.
        """
        fields = type(self).model_fields
        return any(
            isinstance(value, str | Path)
            and value != fields[key].default
            and not _is_choice(fields[key].annotation, value)
            for key, value in self
        )


def _is_choice(annotation: Any, value: object) -> bool:
    if get_origin(annotation) is Literal:
        return value in get_args(annotation)
    return any(_is_choice(member, value) for member in get_args(annotation))


class PresetConfig(Config):
    """Field defaults are the `compact` preset, and `paper` lists what differs.

    A subclass offers `preset=full` by declaring a class variable `full`, in the same form as `paper`. It should only
    make the training larger: whatever makes the method better belongs in its defaults.
    A defense that trains the agent extends this, and passes both keys on to the agent.
    """

    paper: ClassVar[Mapping[str, Any]] = {}

    preset: Annotated[Literal["compact", "full", "paper"], SHORTHAND] = Field(
        default="compact",
        description="compact trains in minutes; full, where offered, in up to an hour; paper is the published setting",
    )
    seed: int = Field(default=0, ge=0, lt=SEED_LIMIT, description="training seed")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        preset = given.get("preset") or ("full" if cls.prefers_full(task) else "compact")
        changes = {"paper": cls.paper, "full": getattr(cls, "full", {})}
        return {"preset": preset, **changes[preset]} if preset in changes else {}

    @classmethod
    def prefers_full(cls, task: Task) -> bool:
        """Whether `full` is known to do better than `compact` on this task, which makes it the default there."""
        return False

    @model_validator(mode="after")
    def _offers_preset(self) -> Self:
        if self.preset == "full" and not hasattr(type(self), "full"):
            raise ValueError("it has no full preset. Use compact or paper")
        return self


class TrainConfig(PresetConfig):
    """The keys of an agent or filter that has a trainer."""

    steps: int = Field(default=10_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=20, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=10, ge=1, le=10_000, description="episodes per validation")
