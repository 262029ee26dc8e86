"""Two ways to climb a gain inside a ball. Every tensor has one row for each problem, and no row affects another."""

from typing import Self

import torch
from torch import Tensor

from robustbench_rl.kit import Ball, Rng

STRIDE = 0.01


def where(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)


class Ascent:
    """Projected steps of length `size`. It remembers the best point that it has been told about."""

    def __init__(self, ball: Ball, start: Tensor, size: Tensor, steps: int) -> None:
        self.ball, self.size = ball, size
        self.point = self.best = start
        self.best_gain = torch.full_like(size, -torch.inf)

    @classmethod
    def from_random_start(cls, ball: Ball, rng: Rng, steps: int) -> Self:
        """From anywhere in the ball, with steps of 2.5·ε / steps."""
        return cls(ball, ball.sample(rng)[0], 2.5 * ball.radius / steps, steps)

    @staticmethod
    def small_step(left: Tensor) -> Tensor:
        """The step of CAMP's version, when this much of an episode's budget is left."""
        return torch.full_like(left, STRIDE)

    def observe(self, gain: Tensor) -> Tensor:
        """Take the gain at the present point, and return where it is the best so far."""
        better = gain > self.best_gain
        self.best, self.best_gain = where(better, self.point, self.best), where(better, gain, self.best_gain)
        return better

    def advance(self, gain: Tensor, gradient: Tensor) -> None:
        self.observe(gain)
        self.point = self.ball.project(self.point + self.ball.step(gradient, self.size))


def checkpoints(steps: int) -> list[int]:
    """The steps after which AutoPGD may halve its step size."""
    gap, shrink, least = (max(1, share * steps // 100) for share in (22, 3, 6))
    found = [gap]
    while found[-1] + (gap := max(gap - shrink, least)) <= steps:
        found.append(found[-1] + gap)
    return found


class AutoAscent(Ascent):
    """AutoPGD (Croce and Hein 2020, arXiv:2003.01690): momentum, and a step that halves when progress stalls."""

    def __init__(self, ball: Ball, start: Tensor, size: Tensor, steps: int) -> None:
        super().__init__(ball, start, size, steps)
        self.checkpoints = checkpoints(steps)
        self.step = self.checked_at = 0
        self.previous, self.best_gradient = start, torch.zeros_like(start)
        self.last_gain = self.checked_gain = self.best_gain
        self.rises = torch.zeros_like(size)
        self.halved = torch.ones_like(size, dtype=torch.bool)

    @classmethod
    def from_random_start(cls, ball: Ball, rng: Rng, steps: int) -> Self:
        """From the ball's surface, with a first step of 2ε."""
        return cls(ball, ball.sample(rng, surface=True)[0], 2 * ball.radius, steps)

    @staticmethod
    def small_step(left: Tensor) -> Tensor:
        return STRIDE * left

    def advance(self, gain: Tensor, gradient: Tensor) -> None:
        self.best_gradient = where(self.observe(gain), gradient, self.best_gradient)
        if self.step:
            self.rises += gain > self.last_gain
        self.last_gain = gain
        if self.step in self.checkpoints:
            stalled = ~self.halved & (self.best_gain <= self.checked_gain)
            self.halved = stalled | (self.rises <= 0.75 * (self.step - self.checked_at))
            self.size = where(self.halved, self.size / 2, self.size)
            self.point = where(self.halved, self.best, self.point)
            gradient = where(self.halved, self.best_gradient, gradient)
            self.checked_at, self.checked_gain, self.rises = self.step, self.best_gain, torch.zeros_like(gain)
        point = self.point
        target = self.ball.project(point + self.ball.step(gradient, self.size))
        if self.step:
            target = self.ball.project(point + 0.75 * (target - point) + 0.25 * (point - self.previous))
        self.previous, self.point, self.step = point, target, self.step + 1
