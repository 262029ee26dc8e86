"""RADIAL (Oikarinen et al. 2021, arXiv:2008.01976): κ times the usual loss, and 1 − κ times one at the worst case.

For PPO, that is the surrogate with the lowest density that interval bounds allow for an action whose advantage is
positive, and otherwise the highest. The authors' advantages are raw in it and standardised in the usual loss, so
it weighs far less than their κ suggests.

For DQN it is Σᵧ Dᵧ·max(0, Uᵧ + Dᵧ/2), where Dᵧ = max(0, Q(s, a) − Q(s, y)) is
held constant, and Uᵧ is an upper bound on Q(s̃, y) − Q(s̃, a).
"""

import math

import torch
from torch import Tensor

from robustbench_rl.kit import Ball, Lesson, Segment, TrainContext
from robustbench_rl_plugins.defenses.radial import RadialConfig
from robustbench_rl_plugins.defenses.ramp import RampCoach


def log_density_bounds(lesson: Lesson, ball: Ball) -> tuple[Tensor, Tensor]:
    """Of the actions that were taken, anywhere in the ball."""
    action, std = lesson.action, lesson.std
    if std is None:
        low, high = lesson.bounds(ball, action)
        return -high.logsumexp(1), -low.logsumexp(1)
    low, high = lesson.bounds(ball)
    farthest, nearest = torch.maximum(high - action, action - low), torch.maximum(low - action, action - high).relu()
    peak = -(std.log() + math.log(2 * math.pi) / 2).sum()
    return peak - (farthest / std).square().sum(1) / 2, peak - (nearest / std).square().sum(1) / 2


def overlap(lesson: Lesson, ball: Ball) -> Tensor:
    values = lesson.output.detach()
    gaps = (values.gather(1, lesson.action[:, None]) - values).relu()
    return (gaps * (lesson.bounds(ball, lesson.action)[1] + gaps / 2).relu()).sum(1).mean()


class Radial(RampCoach):
    def __init__(self, context: TrainContext[RadialConfig]) -> None:
        super().__init__(context)
        self.spread = torch.ones((), device=context.device)
        """What takes a lesson's advantages back to the scale that the worst-case loss uses."""

    def review(self, segment: Segment) -> Tensor:
        if self.config.advantages == "raw":
            self.spread.copy_(segment.advantage.std(correction=0))
        return segment.advantage

    def penalty(self, lesson: Lesson) -> Tensor:
        """The whole loss is divided by κ, so that the usual one keeps its weight of 1."""
        ball, weight = self.grown(lesson), (1 - self.config.kappa) / self.config.kappa
        if lesson.surrogate is None or lesson.advantage is None:
            return weight * overlap(lesson, ball)
        least, most = log_density_bounds(lesson, ball)
        return weight * self.spread * lesson.surrogate(least.where(lesson.advantage > 0, most))
