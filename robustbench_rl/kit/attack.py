"""An attack, and what it may know and do at one step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.physics import Physics
from robustbench_rl.kit.rng import Rng
from robustbench_rl.plugin import Task


@dataclass(frozen=True, kw_only=True)
class Response:
    """What the victim would do. Each field has the leading axes of the observations that were tried."""

    output: Tensor
    """The policy's differentiable output: the action itself, or a score for each discrete action."""
    action: Tensor
    policy_input: Tensor
    """What the policy saw, after the filters and the frame stack."""


class Probe(Protocol):
    """The victim in its present state. Calling it changes nothing, and never uses the victim's own noise."""

    random: bool
    """Whether any call so far in these episodes drew random numbers."""

    def __call__(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        """Try observations of shape (batch, ...) or (candidates, batch, ...).

        `rows` are indices into the batch, for trying only some episodes. Gradients are recorded if
        `observation` requires them.
        """

    def undefended(self, policy_input: Tensor) -> Response:
        """The policy's own response to frame stacks, such as the true ones, with no filter in front of it.

        A recurrent policy responds with the memory that it would have if it had seen only true frames.
        """

    def q(self, policy_input: Tensor, action: Tensor) -> Tensor:
        """The agent's critics, on a last axis, with the leading axes of `action`."""


class Fork(Protocol):
    """Copies of episodes, simulator and victim alike. Their noise is their own, and no budget binds them."""

    @property
    def step(self) -> int: ...

    @property
    def observation(self) -> Tensor:
        """The true frames of the copies that are still running, which the victim has yet to see."""

    def probe(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        """Try observations on the copies' victims, as a `Probe` does."""

    def advance(self, observation: Tensor | None = None, action: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Play one step, and return the rewards and where episodes ended. Those that ended leave the batch.

        The victim sees `observation`, or else the true frames. `action` is taken in place of the victim's own.
        """

    def fork(self, rows: Tensor, luck: Tensor | None = None) -> "Fork":
        """Copies of these copies, as `AttackContext.fork` makes them."""


@dataclass(frozen=True, kw_only=True)
class AttackContext:
    task: Task
    step: int
    victim: Probe
    true_input: Tensor
    """What an undefended, unattacked policy would see: the stack of true frames."""
    rng: Rng
    episode_rng: Rng
    """Repeats its draws at every step, for choices that hold for a whole episode."""
    memory: dict[str, Tensor]
    """Kept from step to step. The runner drops the rows of episodes that end."""
    flag: Callable[[str], None]
    """Records, by name, a reason to doubt this cell's score."""
    rows: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """Which of the episodes that began together are still in the batch, by their first places in it."""
    _ball: Ball | None
    _elapsed: Any = None
    _fork: Callable[[Tensor, Tensor | None], Fork] | None = None

    @property
    def elapsed(self) -> Tensor:
        """Each episode's own count of steps. It differs from `step` where a batch restarts its episodes."""
        steps = np.full(len(self.true_input), self.step) if self._elapsed is None else self._elapsed.copy()
        return torch.from_numpy(steps).to(self.true_input.device)

    @property
    def ball(self) -> Ball:
        """What the threat allows now: radius `eps`, or what is left of an episode's budget."""
        if self._ball is None:
            raise ComponentError("only a threat with eps has a ball")
        return self._ball

    def fork(self, rows: Tensor, luck: Tensor | None = None) -> Fork:
        """Copies of some rows of the batch, which may repeat. The attack must need `copyable-simulators`.

        Copies with equal numbers in `luck` get the same noise, which makes them easier to compare.
        """
        if self._fork is None:
            raise Unsupported("the task cannot copy its simulators")
        return self._fork(rows, luck)


@dataclass(frozen=True)
class Masked:
    """What a mask attack returns: `mask` is True in the dimensions that read zero."""

    mask: Tensor


class Attack:
    """One instance serves one batch of episodes. An attack that has a trainer extends `torch.nn.Module` too."""

    probes: bool = True
    """False promises that it never uses `context.victim` or torch's global generator, which makes each step cheaper."""
    reads_unattacked: bool = True
    """False promises that it never calls `victim.undefended` or `victim.q`, which spares a recurrent policy a step."""

    def perturb(self, observation: Any, context: AttackContext, /) -> Tensor | Masked | Physics:
        """What to deliver in place of the true frames. The runner checks it against the declared threat.

        Under a threat on actions it gets and returns the victim's actions, and under one on physics a `Physics`.
        """
        raise NotImplementedError
