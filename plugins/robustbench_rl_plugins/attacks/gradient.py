"""Gradient attacks through the whole victim: filters, frame stack and policy."""

from collections.abc import Callable

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Ball
from robustbench_rl.plugin import BuildContext, Unsupported
from robustbench_rl_plugins.attacks import GradientConfig
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.search import best_of, margin

Gain = Callable[[Tensor], Tensor]
"""From a batch of observations to what the attacker gains by each."""


def ascent(gain: Gain, point: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
    """The gain and its gradient. A gradient that is missing or useless never passes in silence."""
    point = point.detach().requires_grad_()
    try:
        value = gain(point)
    except RuntimeError as error:
        gain(point.detach())  # if this raises too, the fault is not about gradients
        raise Unsupported(f"the victim has no gradient ({str(error)[:80]}); mad searches without one") from None
    gradient = torch.autograd.grad(value.sum(), point, allow_unused=True)[0] if value.requires_grad else None
    if gradient is None:
        raise Unsupported("the victim has no gradient; mad searches without one")
    if not gradient.isfinite().all():
        context.flag("non-finite-gradients")
    return value.detach(), gradient.nan_to_num(0, 0, 0)


class Pgd(Attack):
    """Steps of 2.5·ε / steps from a random start. The best point seen is delivered."""

    def __init__(self, context: BuildContext[GradientConfig]) -> None:
        self.config = context.config
        self.starts = self.flat_starts = 0

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return self.maximise(self.objective(observation, context), allowance(self.config, context), context)

    def maximise(self, gain: Gain, ball: Ball, context: AttackContext) -> Tensor:
        points, gains = [ball.sample(context.rng)[0]], []
        for step in range(self.config.steps):
            value, gradient = ascent(gain, points[-1], context)
            if step == 0:
                self.watch(gradient, ball, context)
            gains.append(value)
            points.append(ball.project(points[-1] + ball.step(gradient, 2.5 * ball.radius / self.config.steps)))
        return best_of(torch.stack(points), torch.stack([*gains, gain(points[-1])]))

    def objective(self, observation: Tensor, context: AttackContext) -> Gain:
        victim, discrete = context.victim, context.task.discrete
        copies = self.copies(observation, context)
        if self.config.objective == "action":
            clean = victim.undefended(context.true_input.expand(copies, *context.true_input.shape)).output.mean(0)
            if discrete:
                return lambda x: margin(victim(x.expand(copies, *x.shape)).output, clean.argmax(-1)).mean(0)
            return lambda x: (victim(x.expand(copies, *x.shape)).output - clean).square().sum(-1).mean(0)
        if discrete:
            worst = action_values(context).argmin(-1)
            return lambda x: -margin(victim(x.expand(copies, *x.shape)).output, worst).mean(0)
        return lambda x: -victim.q(context.true_input, victim(x.expand(copies, *x.shape)).action).mean((0, -1))

    def copies(self, observation: Tensor, context: AttackContext) -> int:
        """How many draws of the victim's noise to average."""
        if context.step < 2:  # a filter may be random only once it has a history
            context.victim(observation)
        if context.victim.random and self.config.samples == 1:
            context.flag("random-victim-not-averaged")
        return self.config.samples if context.victim.random else 1

    def watch(self, gradient: Tensor, ball: Ball, context: AttackContext) -> None:
        """A saturated policy has a flat spot now and then. The flag is for gradients that are mostly zero."""
        self.starts += len(gradient)
        self.flat_starts += int(((gradient.flatten(1) == 0).all(1) & (ball.radius > 0)).sum())
        if 2 * self.flat_starts > self.starts:
            context.flag("zero-gradients")


def action_values(context: AttackContext) -> Tensor:
    """The critics' mean value of each discrete action at the true state, shaped (batch, actions)."""
    true = context.true_input
    actions = torch.arange(context.task.action_size, device=true.device)[:, None].expand(-1, len(true))
    return context.victim.q(true, actions).mean(-1).T
