"""What the strategies of `pgd` and `apgd` share: the objective, and the search for its maximum in a ball.

"The clean action" is the policy's own at the true state, before any filter. So the attack builds on
whatever error it has already put into a filter's estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, Ball, action_of
from robustbench_rl_plugins.attacks import GradientConfig
from robustbench_rl_plugins.attacks.ascent import Ascent
from robustbench_rl_plugins.attacks.search import margin, overall, worst
from robustbench_rl_plugins.attacks.slopes import Gain, Slopes


@dataclass(frozen=True)
class Climber:
    config: GradientConfig
    slopes: Slopes
    ascent: type[Ascent]
    discrete_gain: Callable[[Tensor, Tensor], Tensor]
    """From the scores of discrete actions, and the clean action, to how near that action is to losing."""

    def values(self, context: AttackContext) -> Tensor:
        """Each discrete action's worth at the true state: by the critics, or else by the policy's own scores."""
        true = context.true_input
        if self.config.objective == "action":
            return context.victim.undefended(true).output
        actions = torch.arange(context.task.action_size, device=true.device)[:, None].expand(-1, len(true))
        values = context.victim.q(true, actions).mean(-1).T
        if context.task.masked:
            return values.masked_fill(context.victim.undefended(true).output.isneginf(), -torch.inf)
        return values

    def objective(self, context: AttackContext) -> Gain:
        victim, true, by_action = context.victim, context.true_input, self.config.objective == "action"

        def outputs(x: Tensor) -> Tensor:
            return victim(self.slopes.draws(x, context)).output

        if context.task.choices:
            values = self.values(context)
            best = action_of(values, context.task)
            if by_action:
                return lambda x: overall(self.discrete_gain, outputs(x), best, context.task).mean(0)
            return lambda x: -margin(outputs(x), worst(values)).mean(0)
        if by_action:
            clean = victim.undefended(self.slopes.draws(true, context)).output.mean(0)
            return lambda x: (outputs(x) - clean).square().sum(-1).mean(0)
        return lambda x: -victim.q(true, outputs(x)).mean((0, -1))

    def maximise(self, gain: Gain, ball: Ball, context: AttackContext) -> Tensor:
        ascent = self.ascent.from_random_start(ball, context.rng, self.config.steps)
        for step in range(self.config.steps):
            ascent.advance(*self.slopes.at(gain, ascent.point, context, first=step == 0))
        ascent.observe(gain(ascent.point))
        return ascent.best
