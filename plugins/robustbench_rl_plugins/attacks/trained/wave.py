"""An error that goes back and forth between two corners of the ball on a timer, whatever the state.

A memory that has settled on one corner is then wrong by twice the radius. The square wave jumps both ways. The
sawtooth drifts to the second corner, too slowly to be noticed, and jumps back.
"""

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.trained import WaveConfig
from robustbench_rl_plugins.attacks.trained.evolution import Evolution, Evolved
from robustbench_rl_plugins.attacks.trained.offset import on_surface
from robustbench_rl_plugins.attacks.trained.watching import span


class Wave(Evolved):
    """Its genes are the two corners, the period, and the share of it before the error leaves the first corner."""

    def __init__(self, context: BuildContext[WaveConfig]) -> None:
        (self.size,), self.config, self.span = context.task.observation_space.shape, context.config, span(context)
        super().__init__(2 * self.size + 2)

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        genes, ball = self.own_genes(context), allowance(self.config, context)
        first, second = (on_surface(ball, corner) for corner in genes[:, :-2].chunk(2, 1))
        period = (self.span ** (0.55 + 0.2 * genes[:, -2:-1]).clamp(0, 1)).round().clamp_min(2)
        phase, wait = context.step % period / period, genes[:, -1:].sigmoid()
        along = ((phase - wait) / (1 - wait).clamp_min(1e-6)).clamp(0, 1)
        return first.lerp(second, (phase >= wait).float() if self.config.shape == "square" else along)


class WaveSearch(Evolution):
    def __init__(self, context: AttackTrainContext[WaveConfig]) -> None:
        model = Wave(context)
        super().__init__(context, model, torch.ones_like(model.genes))
