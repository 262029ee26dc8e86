"""The spaces that a policy was trained on."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import misfit, other_environment, spaces_in_words

WHOLE = ""
"""The key of an observation that is not a Dict."""


def numbers(printed: str) -> NDArray[np.float64]:
    """From an array as NumPy prints it, which leaves out the middle of a long one."""
    return np.array([word for word in printed.replace("[", " ").replace("]", " ").split() if word != "..."], float)


@dataclass(frozen=True)
class Space:
    kind: str
    shape: tuple[int, ...]
    """For Discrete actions, their number."""
    dtype: str
    low: NDArray[Any]
    """Flat. It may be cut short, but has the first and last values."""
    high: NDArray[Any]

    @classmethod
    def of(cls, space: Any) -> Self:
        kind = next(each.__name__ for each in type(space).__mro__ if each.__module__.startswith("gym"))
        low, high = (np.ravel(getattr(space, end, [])) for end in ("low", "high"))
        return cls(kind, (int(space.n),) if kind == "Discrete" else space.shape, str(space.dtype), low, high)

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 and self.dtype == "uint8" and bool(all(self.low == 0) and all(self.high == 255))


@dataclass(frozen=True)
class Spaces:
    source: object
    """What messages call the policy."""
    observations: dict[str, Space]
    actions: Space
    from_gym: bool = False
    """Whether they are older than Gymnasium."""

    def misfit(self, task: Task) -> InputError:
        shapes = {key: space.shape for key, space in self.observations.items()}
        theirs = spaces_in_words(shapes.get(WHOLE, shapes), self._action_size, self.actions.kind == "Discrete")
        return misfit(self.source, theirs, task)

    def require_actions(self, task: Task) -> None:
        seen = self.observations[WHOLE].kind if WHOLE in self.observations else "Dict"
        if seen not in ("Box", "Dict") or self.actions.kind not in ("Box", "Discrete"):
            raise InputError(
                f"{self.source} has {seen} observations and {self.actions.kind} actions, which cannot be scored. "
                "Use a policy with Box or Dict observations, and Box or Discrete actions"
            )
        if (self.actions.kind == "Discrete", self._action_size) != (task.discrete, task.action_size):
            raise self.misfit(task)
        for end in () if task.discrete else ("low", "high"):
            theirs, ours = getattr(self.actions, end), getattr(task.action_space, end)
            if not np.allclose(theirs, ours, rtol=1e-5):
                raise other_environment(self.source, f"actions whose {end} is {theirs}", f"{task.env_id}'s is {ours}")

    @property
    def _action_size(self) -> int:
        return math.prod(self.actions.shape)
