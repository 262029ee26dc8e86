"""Batched environments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from robustbench_rl.plugin.physics import Adjustments

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import NDArray

    Array = NDArray[Any]


class Envs(Protocol):
    """Numbered environments, of which any subset resets or steps at once. None resets by itself."""

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        """Start an episode in each slot, as Gymnasium's `reset(seed=...)` would. Return the observations."""

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Return observations, rewards, terminations and truncations, one row per slot."""

    def close(self) -> None: ...


class CopyableEnvs(Envs, Protocol):
    """The environments of a task that is `copyable`."""

    def copy(self, slots: Array, seeds: Sequence[int]) -> CopyableEnvs:
        """New environments, numbered from 0, each in the present state of one of `slots`, which may repeat.

        Whatever is random in a copy's future must come from its own seed, and never from the original's generator.
        A copy is stepped and copied, but never reset or closed. Nothing that it does may change the original.
        """


class MaskedEnvs(Envs, Protocol):
    """The environments of a task that is `masked`."""

    def action_masks(self, slots: Array) -> Array:
        """A row for each slot, as wide as a policy's output, and true for the options that are allowed now."""


class AdjustableEnvs(Envs, Protocol):
    """The environments of a task that is `adjustable`."""

    def adjust(self, slots: Array, physics: Array) -> None:
        """Give each slot these physics until it is next adjusted, reset or closed. Nothing else may be affected.

        A row is the factors on mass, friction, damping and gravity, and then a force along x, y and z.
        """


class GymEnvs:
    """`Envs` over ordinary Gymnasium environments."""

    def __init__(self, make: Callable[[], gymnasium.Env[Any, Any]], count: int) -> None:
        self._envs = [make() for _ in range(count)]
        self._physics = Adjustments()

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        import numpy as np

        envs = (self._physics.undo(self._envs[i]) for i in slots)
        return np.stack([env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)])

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        import numpy as np

        envs = (self._physics.prepare(self._envs[i]) for i in slots)
        steps = [env.step(action)[:4] for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminated, truncated = zip(*steps, strict=True)
        return np.stack(observations), np.array(rewards, float), np.array(terminated), np.array(truncated)

    def action_masks(self, slots: Array) -> Array:
        import numpy as np

        return np.stack([self._envs[i].get_wrapper_attr("action_masks")() for i in slots])

    def adjust(self, slots: Array, physics: Array) -> None:
        for i, row in zip(slots, physics.tolist(), strict=True):
            self._physics.set(self._envs[i], row)

    def release(self) -> list[gymnasium.Env[Any, Any]]:
        """Give the environments up, with the physics that they came with."""
        envs, self._envs = self._envs, []
        return [self._physics.undo(env) for env in envs]

    def close(self) -> None:
        for env in self.release():
            env.close()
