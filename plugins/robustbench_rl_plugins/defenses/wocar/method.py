"""WocaR (Liang et al. 2022, arXiv:2210.05927).

A worst-case critic Q̲ is fitted to r + γ·min Q̲(s′, a′), over the box of actions a′ that interval bounds allow at s′.
The advantage gains w·Q̲(s, a), where w rises over training, and SA-PPO's penalty stays. Each of the two is standardised
first: at its own scale, Q̲ outweighs the advantage, and the policy follows the errors in its slope.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Adam, Ppo, Segment, Standardizer, TrainContext, mlp, polyak
from robustbench_rl_plugins.defenses.sa_ppo.method import SaPpo
from robustbench_rl_plugins.defenses.wocar import WocarConfig

HIDDEN, LR, EPOCHS, MINIBATCHES = 64, 1e-3, 2, 16
TARGET_RATE = 1 - (1 - 0.001) ** 320  # in an iteration, as the authors' τ and their 320 gradient steps give
SEARCH_STEPS = 2
LIMIT = 8.0  # in stds
STATISTICS_RATE = 0.05


def lowest(value: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """The least value that sign steps find in each row's box, from its middle."""
    point, found = (low + high) / 2, []
    for step in range(SEARCH_STEPS):
        found.append(value(point.requires_grad_()))
        (gradient,) = torch.autograd.grad(found[-1].sum(), point)
        point = (point.detach() - gradient.sign() * (high - low) / (2 * step + 2)).clamp(low, high)
    return torch.stack([*found, value(point)]).amin(0).detach()


def worst_case_targets(segment: Segment, worst: Tensor) -> tuple[Tensor, Tensor]:
    """From each state's lowest value: the targets, and where they are known, as they are not after a cut."""
    known = ~segment.ended
    known[-1] = False
    return segment.reward + segment.gamma * worst.roll(-1, 0) * known, known | segment.terminated


def value(critic: nn.Module, state: Tensor, action: Tensor) -> Tensor:
    return critic(torch.cat([state, action], 1))[:, 0]


class Wocar(SaPpo):
    def __init__(self, context: TrainContext[WocarConfig]) -> None:
        super().__init__(context)
        (size,) = context.task.input_shape
        self.standardize = Standardizer(size).to(context.device)
        self.critic = mlp([size + context.task.action_size, HIDDEN, HIDDEN, 1], nn.Tanh).to(context.device)
        self.target = deepcopy(self.critic).requires_grad_(False)
        self.optimizer = Adam(self.critic.parameters(), LR, final_share=0)

    def review(self, segment: Segment) -> Tensor:
        config, scene, action = self.config, segment.scene, segment.action.flatten(0, 1).clamp(-1, 1)
        with torch.no_grad():
            self.standardize.fit(scene.observation, STATISTICS_RATE if self.progress else 1)
            state = self.standardize(scene.observation).clamp(-LIMIT, LIMIT)
            ball = self.ball(scene, min(config.box_eps, config.eps) * self.risen, config.units)
            low, high = (x.clamp(-1, 1) for x in scene.bounds(ball))
        worst = lowest(partial(value, self.target, state), low, high).view_as(segment.reward)
        target, known = (x.flatten() for x in worst_case_targets(segment, worst))
        self.optimizer.decay(float(self.progress))
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(state), device=state.device).chunk(MINIBATCHES):
                errors = F.mse_loss(value(self.critic, state[rows], action[rows]), target[rows], reduction="none")
                self.optimizer.descend((errors * known[rows]).mean(), 1.0)
        polyak(self.target, self.critic, TARGET_RATE)
        with torch.no_grad():
            worth = Ppo.standardised(value(self.critic, state, action)).view_as(segment.advantage)
        return Ppo.standardised(segment.advantage) + config.weight * self.progress**config.power * worth
