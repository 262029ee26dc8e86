"""SA-RL (Zhang et al. 2021, arXiv:2101.08452): the attacker's action is the error itself."""

import math

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.trained import SaRlConfig
from robustbench_rl_plugins.attacks.trained.acting import Acting, ActingLearner
from robustbench_rl_plugins.attacks.trained.offset import SHARPNESS
from robustbench_rl_plugins.attacks.trained.watching import span


class SaRl(Acting):
    """Under an episode's budget, a last output is the logit of the share of what is left to spend now."""

    def __init__(self, context: BuildContext[SaRlConfig]) -> None:
        self.gated = context.config.per == "episode"
        super().__init__(context, context.task.observation_space.shape[0] + self.gated, discrete=False)

    def carry_out(self, choice: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
        ball = context.ball
        if self.gated:
            choice, ball = choice[:, :-1], ball.with_radius(ball.radius * choice[:, -1].sigmoid())
        return ball.at(choice)


class SaRlLearner(ActingLearner):
    """Noise that is fresh at each step never tries a lasting error, so it starts from the best one."""

    def __init__(self, context: AttackTrainContext[SaRlConfig]) -> None:
        model, config = SaRl(context), context.config
        start = torch.zeros(model.outputs)
        if config.start == "offset":
            direction = context.load_attack(f"offset:effort={config.effort}").direction.cpu()
            start[: len(direction)] = (SHARPNESS * direction).clamp(-1, 1)
        if model.gated:
            start[-1] = math.log(3 / span(context)) / 2  # most of the budget goes in the episode's first half
        model.actor.start_at(start)
        super().__init__(context, model)
