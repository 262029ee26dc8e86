"""The spaces that a policy was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import other_environment

WHOLE = ""
"""The key of an observation that is not a Dict."""


def numbers(printed: str) -> NDArray[np.float64]:
    """From an array as NumPy prints it, which leaves out the middle of a long one."""
    return np.array([word for word in printed.replace("[", " ").replace("]", " ").split() if word != "..."], float)


@dataclass(frozen=True)
class Space:
    kind: str
    shape: tuple[int, ...]
    """As a network takes it, in which a category is one-hot."""
    dtype: str
    low: NDArray[Any]
    """Flat. It may be cut short, but has the first and last values."""
    high: NDArray[Any]
    choices: tuple[int, ...] = ()
    """The options in each of its parts, unless it is a Box."""

    @classmethod
    def of(cls, space: Any) -> Self:
        kind = next(each.__name__ for each in type(space).__mro__ if each.__module__.startswith("gym"))
        if kind != "Box":
            return cls.counted(kind, np.ravel(getattr(space, "nvec", getattr(space, "n", []))).tolist())
        return cls(kind, space.shape, str(space.dtype), space.low.ravel(), space.high.ravel())

    @classmethod
    def counted(cls, kind: str, sizes: Sequence[int]) -> Self:
        """From the `n` or the `nvec` of a Discrete, MultiDiscrete or MultiBinary space."""
        shape, choices = (sizes, [2] * math.prod(sizes)) if kind == "MultiBinary" else ([sum(sizes)], sizes)
        return cls(kind, tuple(shape), "int64", np.zeros(1), np.ones(1), tuple(choices))

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 and self.dtype == "uint8" and bool(all(self.low == 0) and all(self.high == 255))

    @property
    def is_standardized(self) -> bool:
        """Whether it is what Gymnasium's NormalizeObservation declares."""
        return self.dtype == "float32" and bool(np.isinf([*self.low, *self.high]).all())


@dataclass(frozen=True)
class Spaces:
    source: object
    """What messages call the policy."""
    observations: dict[str, Space]
    actions: Space
    from_gym: bool = False
    """Whether they are older than Gymnasium."""
    maskable: bool = False

    def misfit(self, task: Task) -> InputError:
        shapes = {key: space.shape for key, space in self.observations.items()}
        theirs = _in_words(shapes.get(WHOLE, shapes), self.actions)
        ours = _in_words(task.input_shape, Space.of(task.action_space))
        return other_environment(self.source, theirs, f"{task.env_id} has {ours}")

    def require_actions(self, task: Task) -> None:
        if self.actions.choices != task.choices or not (
            task.choices or math.prod(self.actions.shape) == task.action_size
        ):
            raise self.misfit(task)
        if self.maskable and not task.masked:
            raise InputError(
                f"{self.source} was trained with action masks, and the task gives none, so it would take forbidden "
                "actions. Give the environment an action_masks method, as ActionMasker does, and leave masks on"
            )
        for end in () if task.choices else ("low", "high"):
            theirs, ours = getattr(self.actions, end), getattr(task.action_space, end)
            if not np.allclose(theirs, ours, rtol=1e-5):
                raise other_environment(self.source, f"actions whose {end} is {theirs}", f"{task.env_id}'s is {ours}")


def _in_words(shape: object, actions: Space) -> str:
    count = " × ".join(map(str, actions.choices or actions.shape))
    return f"observations of shape {shape} and {count} {'discrete' if actions.choices else 'continuous'} actions"
