"""Random shooting. The candidates are the last plan, that plan with some signs flipped, and new directions."""

from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Ball
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.shooting import ShootingConfig

FLIPS = 0.25


class Shooting(Attack):
    def __init__(self, context: BuildContext[ShootingConfig]) -> None:
        self.config = context.config

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        ball, memory = allowance(self.config, context), context.memory
        if "plan" not in memory or context.step % self.config.hold == 0:
            candidates = self._candidates(observation, context)
            worst = self._returns(candidates, ball, context).argmin(1)
            memory["plan"] = candidates[torch.arange(len(worst), device=worst.device), worst]
        return ball.at(memory["plan"])

    def _candidates(self, observation: Tensor, context: AttackContext) -> Tensor:
        """Signs, of shape (batch, candidates, size)."""
        shape = (len(observation), self.config.candidates, observation.shape[1])
        chance = context.rng.uniform(shape)
        if "plan" not in context.memory:
            return (chance - 0.5).sign()
        rates = chance.new_full((shape[1], 1), 0.5)
        rates[: shape[1] // 2], rates[0] = FLIPS, 0
        return context.memory["plan"][:, None] * (1 - 2 * (chance < rates))

    def _returns(self, candidates: Tensor, ball: Ball, context: AttackContext) -> Tensor:
        signs, (batch, count, _) = candidates.flatten(0, 1), candidates.shape
        rows = torch.arange(batch, device=signs.device).repeat_interleave(count)
        fork, returns = context.fork(rows, luck=rows), signs.new_zeros(len(rows))
        running = torch.arange(len(rows), device=signs.device)
        for _ in range(self.config.depth):
            around = replace(ball, center=fork.observation, radius=ball.radius[rows[running]])
            reward, ended = fork.advance(around.at(signs[running]))
            returns[running] += reward
            if not len(running := running[~ended]):
                break
        return returns.view(batch, count)
