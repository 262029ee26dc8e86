"""A Kalman filter that tracks each sensor's variance, and judges the noise from its own surprises."""

import torch
from torch import Tensor

from robustbench_rl.kit import Filter, State, StepContext, WorldModel
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.defenses.kalman import KalmanConfig


class Kalman(Filter):
    def __init__(self, context: BuildContext[KalmanConfig]) -> None:
        super().__init__()
        self.model, self.caution = WorldModel(context.task, context.config.hidden), context.config.caution

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        seen = torch.ones_like(observation) if context.mask is None else (~context.mask).float()
        if state is None:
            mean, variance = self.model.starts.mean(0), self.model.starts.var(0) + 1e-12
            total = weight = torch.zeros_like(observation[:, :1])
        else:
            mean, variance, total, weight = state
            mean, added, _ = self.model(mean, context.last_action)
            variance = variance + self.caution * added
        error = (observation - mean) * seen
        weights = seen / (1 + variance / ((total / (weight + 1e-9)).clamp_min(0) + 1e-5)).square()
        total = 0.98 * total + (weights * (error.square() - variance)).sum(1, True)
        weight = 0.98 * weight + weights.sum(1, True)
        gain = seen * variance / (variance + (total / (weight + 1e-9)).clamp_min(0))
        mean = mean + gain * error
        return mean, (mean, variance * (1 - gain), total, weight)
