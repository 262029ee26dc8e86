"""An error that misleads a filter about the fault that it faces.

Its opening invites the filter to take off a bias, which then adds to the steady error that follows. Its flicker makes
chosen sensors look noisy, so that the filter leans on the others, whose error is smooth and causes no surprise.
"""

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.trained import FeintConfig
from robustbench_rl_plugins.attacks.trained.evolution import Evolution, Evolved
from robustbench_rl_plugins.attacks.trained.offset import on_surface
from robustbench_rl_plugins.attacks.trained.watching import span

SPREADS = (1.0, 0.4, 0.4)  # at first, most candidates open with the opposite error, and flicker in few sensors


class Feint(Evolved):
    """Its genes are the steady error, the flicker, how the opening differs from its opposite, and how long it is."""

    def __init__(self, context: BuildContext[FeintConfig]) -> None:
        (self.size,), self.config, self.span = context.task.observation_space.shape, context.config, span(context)
        super().__init__(len(SPREADS) * self.size + 1)

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        steady, flicker, opening, length = self.own_genes(context).split(self.size, 1)
        step = context.elapsed[:, None]
        opens = step < (self.span ** (0.3 * length).clamp(0, 1)).round()
        direction = torch.where(opens, opening - steady, steady + flicker * (1 - 2 * (step % 2)))
        return on_surface(allowance(self.config, context), direction)


class FeintSearch(Evolution):
    def __init__(self, context: AttackTrainContext[FeintConfig]) -> None:
        model = Feint(context)
        super().__init__(
            context, model, torch.cat([torch.tensor(SPREADS).repeat_interleave(model.size), torch.ones(1)])
        )
