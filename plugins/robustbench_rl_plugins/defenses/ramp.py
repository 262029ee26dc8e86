"""What the coaches share: a ball that grows, and how far a policy's actions can be moved within it."""

from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import Ball, Coach, Lesson, Policy, Scene, TrainContext
from robustbench_rl_plugins.defenses.ramp_config import FinetuneConfig


class RampCoach(Coach):
    """An early checkpoint often has the best clean return, so none is kept until the ball has its full size."""

    def __init__(self, context: TrainContext[Any]) -> None:
        super().__init__(context)
        self.keep_from = self.config.ramp

    def starting_policy(self) -> Policy | None:
        return self.context.load_agent() if isinstance(self.config, FinetuneConfig) and self.config.finetune else None

    @property
    def risen(self) -> Tensor | float:
        ramp, wait = self.config.ramp, self.config.wait
        return ((self.progress / ramp - wait) / (1 - wait)).clamp(0, 1) if ramp else 1.0

    def grown(self, scene: Scene) -> Ball:
        return self.ball(scene, self.config.eps * self.risen, self.config.units)


def divergence(clean: Tensor, moved: Tensor, std: Tensor | None) -> Tensor:
    """Twice the KL divergence of each row: between Gaussians with that std or, without one, between logits."""
    if std is not None:
        return ((moved - clean) / std).square().sum(1)
    logs = clean.log_softmax(1)
    return 2 * (logs.exp() * (logs - moved.log_softmax(1))).sum(1)


def searched_divergence(lesson: Lesson, ball: Ball, steps: int) -> Tensor:
    """The divergence after sign steps from a random start. The first crosses the ball, and the others shrink."""
    clean, std = lesson.output.detach(), None if lesson.std is None else lesson.std.detach()
    point = ball.at(2 * torch.rand_like(ball.center) - 1)
    for step in range(steps):
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(divergence(clean, lesson.policy(point), std).sum(), point)
        point = ball.project(point.detach() + ball.step(gradient, 2 * ball.radius / (step + 1)))
    return divergence(lesson.output, lesson.policy(point), lesson.std)


def bounded_divergence(lesson: Lesson, ball: Ball) -> Tensor:
    """An upper bound on the divergence anywhere in the ball."""
    clean = lesson.output
    if lesson.std is not None:
        low, high = lesson.bounds(ball)
        return (torch.maximum(high - clean, clean - low) / lesson.std).square().sum(1)
    # With δ the change in each logit, less that of the best, the KL divergence is log E exp δ − E δ.
    best, logs = clean.argmax(1), clean.log_softmax(1)
    least, most = (end - clean + clean.gather(1, best[:, None]) for end in lesson.bounds(ball, best))
    return 2 * ((logs + most).logsumexp(1) - (logs.exp() * least).sum(1))
