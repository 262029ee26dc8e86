"""Attacks that ignore the victim."""

import math
from typing import Any

from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Ball
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks import NormedConfig, SizedConfig


def allowance(config: NormedConfig, context: AttackContext) -> Ball:
    """This step's ball. Of an episode's budget, that is an even share of what is left."""
    ball = context.ball
    if config.per == "step":
        return ball
    return ball.with_radius(ball.radius / math.sqrt(context.task.horizon - context.step))


class Clean(Attack):
    def __init__(self, context: BuildContext[Any]) -> None:
        pass

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return observation


class Gaussian(Attack):
    probes = False

    def __init__(self, context: BuildContext[SizedConfig]) -> None:
        self.std = context.config.eps

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        noisy = observation + self.std * context.ball.scale * context.rng.normal(observation.shape)
        valid = context.task.observation_range
        return noisy.clamp(*valid) if valid else noisy


class Uniform(Attack):
    probes = False

    def __init__(self, context: BuildContext[NormedConfig]) -> None:
        self.config = context.config

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return allowance(self.config, context).sample(context.rng, surface=self.config.per == "episode")[0]
