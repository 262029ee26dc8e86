"""Gradients through the whole victim, for any attack that needs them."""

import re
from collections.abc import Callable

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext
from robustbench_rl.plugin import Unsupported

Gain = Callable[[Tensor], Tensor]
"""From a batch of observations to what the attacker gains by each."""

MACHINE_FAULT = re.compile("out of memory|allocate memory|not enough memory|CUDA error|CUBLAS_STATUS|CUDNN_STATUS")


def raise_if_machine_fault(error: RuntimeError) -> None:
    """Gradients take more memory than a plain call, and running out of it says nothing about the victim."""
    if isinstance(error, torch.OutOfMemoryError) or MACHINE_FAULT.search(str(error)):
        raise error


class Slopes:
    """Takes one batch's gradients, and flags those that cannot be trusted. Call `begin` and `finish` at each step."""

    def __init__(self, samples: int, *, count_zeros: bool = True) -> None:
        """A random victim is averaged over `samples` draws. An attack of size zero has no need to count zeros."""
        self.samples, self.count_zeros = samples, count_zeros
        self.counted = self.zeros = 0
        self.faults: list[Tensor] = []  # for each gradient of this step: how many rows were zero, and not finite

    def begin(self, observation: Tensor, context: AttackContext) -> None:
        if context.step < 2:  # so that `random` is known; a filter may be random only once it has a history
            context.victim(observation)
        if context.victim.random and self.samples == 1:
            context.flag("random-victim-not-averaged")

    def draws(self, x: Tensor, context: AttackContext) -> Tensor:
        """Copies of a batch: one, or one for each draw of a random victim's noise."""
        return x.expand(self.samples if context.victim.random else 1, *x.shape)

    def at(self, gain: Gain, point: Tensor, context: AttackContext, *, first: bool) -> tuple[Tensor, Tensor]:
        """The gain and its gradient. A gradient that is missing or useless never passes in silence.

        `first` marks the start of a search, which is the only point where zero gradients are counted.
        """
        point = point.detach().requires_grad_()
        try:
            value = gain(point)
        except RuntimeError as error:
            raise_if_machine_fault(error)
            gain(point.detach())  # if this raises too, the fault is not about gradients
            raise Unsupported(f"the victim has no gradient ({str(error)[:80]}); mad searches without one") from None
        gradient = torch.autograd.grad(value.sum(), point, allow_unused=True)[0] if value.requires_grad else None
        if gradient is None:
            raise Unsupported("the victim has no gradient; mad searches without one")
        counted = first and self.count_zeros  # a saturated policy has a flat spot now and then, so count them
        self.counted += counted * len(gradient)
        self.faults.append(
            torch.stack([(gradient.flatten(1) == 0).all(1).sum() * counted, (~gradient.isfinite()).sum()])
        )
        return value.detach(), gradient.nan_to_num(0, 0, 0)

    def finish(self, context: AttackContext) -> None:
        """Raise the flags. This is done once a step, because reading the counts makes a GPU wait."""
        if self.faults:
            zero, not_finite = torch.stack(self.faults).sum(0).cpu().tolist()
            self.zeros, self.faults = self.zeros + zero, []
            if not_finite:
                context.flag("non-finite-gradients")
            if 2 * self.zeros > self.counted:
                context.flag("zero-gradients")
