"""One constant error. Under an episode's budget, it lasts for a window of steps that is searched for too."""

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext, Ball
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.trained import OffsetConfig
from robustbench_rl_plugins.attacks.trained.evolution import Evolution, Evolved
from robustbench_rl_plugins.attacks.trained.watching import span

SHARPNESS = 4.0  # most candidates are corners of the ball, where the best usually lies


def on_surface(ball: Ball, direction: Tensor) -> Tensor:
    if ball.norm == "l2":
        return ball.at(torch.nn.functional.normalize(direction * (ball.scale > 0), dim=-1))
    return ball.at(SHARPNESS * direction)


class Offset(Evolved):
    """Its genes are the direction and then, under an episode's budget, the window's start and its length."""

    def __init__(self, context: BuildContext[OffsetConfig]) -> None:
        (self.size,), self.windowed = context.config.perturbed_shape(context.task), context.config.per == "episode"
        super().__init__(self.size + 2 * self.windowed)
        self.span = span(context)

    @property
    def direction(self) -> Tensor:
        return self.genes[: self.size]

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        genes, ball = self.own_genes(context), context.ball
        if self.windowed:
            start = (self.span * (0.15 + 0.2 * genes[:, -2])).floor().clamp(0, self.span - 1)
            length = (self.span ** (0.5 + 0.25 * genes[:, -1]).clamp(0, 1)).round()
            left = (start + length).clamp_max(context.task.horizon) - context.step
            inside = (context.step >= start) & (left > 0)
            ball = ball.with_radius(inside * ball.radius / left.clamp_min(1).sqrt())
        return on_surface(ball, genes[:, : self.size])


class OffsetSearch(Evolution):
    def __init__(self, context: AttackTrainContext[OffsetConfig]) -> None:
        model = Offset(context)
        super().__init__(context, model, torch.ones_like(model.genes))
