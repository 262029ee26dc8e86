"""What a learner shows its coach."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from robustbench_rl.errors import Unsupported
from robustbench_rl.kit.ball import Ball


class _Bounds(Protocol):
    def __call__(self, ball: Ball, relative_to: Tensor | None = None) -> tuple[Tensor, Tensor]: ...


def _no_bounds(ball: Ball, relative_to: Tensor | None = None) -> tuple[Tensor, Tensor]:
    raise Unsupported("the agent gives no interval bounds here")


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A batch of observations, and the policy that is being trained, with any memory held as it was at each."""

    observation: Tensor
    policy: Callable[[Tensor], Tensor]
    """From any batch of that shape to the discrete actions' scores, or to actions on a scale of −1 to 1."""
    bounds: _Bounds = _no_bounds
    """From a ball to lower and upper bounds on `policy` within it, if the agent offers `interval-bounds`.

    With `relative_to`, a discrete action for each row, they bound each score minus that action's.
    """
    obs_std: Tensor | None = None
    """The unit of `units=policy-std`, for one frame."""


@dataclass(frozen=True, kw_only=True)
class Lesson(Scene):
    """The batch of one gradient step. Its observations are frame stacks, as the learner saw them."""

    output: Tensor
    """What `policy` gives for them, with its gradient."""
    action: Tensor
    """The actions that were taken: indices, or on the scale of `output`."""
    std: Tensor | None = None
    """Where continuous actions are drawn from a Gaussian around `output`: its std in each dimension."""
    advantage: Tensor | None = None
    """Under `policy-gradient`: each action's advantage, standardised."""
    surrogate: Callable[[Tensor], Tensor] | None = None
    """Under `policy-gradient`: the policy's usual loss, as a function of the actions' log densities."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """What a `policy-gradient` learner has just played. Tensors lead with the axes (steps, environments)."""

    observation: Tensor
    """The true frame stacks."""
    action: Tensor
    """As in a `Lesson`."""
    reward: Tensor
    """Divided by the std of the discounted return."""
    terminated: Tensor
    ended: Tensor
    """True at an episode's last step, whether it terminated or was cut."""
    advantage: Tensor
    """In the units of `reward`."""
    gamma: float
    scene: Scene
    """What the learner saw, with the two leading axes joined into one."""

    def by_episode(self, *values: Tensor, envs: slice = slice(None)) -> tuple[Tensor, ...]:
        """The values with a column for each piece of an episode, then their lengths, then which ones terminated.

        That is what `Ppo.update` takes. With `envs`, the values are of those environments alone.
        """
        ended, device = self.ended[:, envs].T.cpu().clone(), self.ended.device
        ended[:, -1] = True
        last = ended.flatten().nonzero()[:, 0]
        lengths = last.diff(prepend=torch.tensor([-1]))
        index = (last - lengths + 1 + torch.arange(int(lengths.max()))[:, None]).minimum(last).to(device)
        columns = (each.transpose(0, 1).flatten(0, 1)[index] for each in values)
        return *columns, lengths.to(device), self.terminated[:, envs].T.flatten()[index[-1]]
