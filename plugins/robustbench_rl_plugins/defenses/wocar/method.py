"""WocaR (Liang et al. 2022, arXiv:2210.05927).

A worst-case critic Q̲ is fitted to r + γ·min Q̲(s′, a′), over the box of actions a′ that interval bounds allow at s′.
The advantage gains w·(Q̲(s, a) − Q̲(s, μ(s))), where w rises over training, and SA-PPO's penalty stays.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Adam, Segment, Standardizer, TrainContext, mlp
from robustbench_rl_plugins.defenses.sa_ppo.method import SaPpo
from robustbench_rl_plugins.defenses.wocar import WocarConfig

HIDDEN, LR, EPOCHS, MINIBATCHES = 64, 1e-3, 2, 16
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


class Wocar(SaPpo):
    def __init__(self, context: TrainContext[WocarConfig]) -> None:
        super().__init__(context)
        (size,) = context.task.input_shape
        self.standardize = Standardizer(size).to(context.device)
        self.critic = mlp([size + context.task.action_size, HIDDEN, HIDDEN, 1], nn.Tanh).to(context.device)
        self.optimizer = Adam(self.critic.parameters(), LR)

    def value(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critic(torch.cat([state, action], 1))[:, 0]

    def review(self, segment: Segment) -> Tensor:
        config, scene, action = self.config, segment.scene, segment.action.flatten(0, 1).clamp(-1, 1)
        with torch.no_grad():
            self.standardize.fit(scene.observation, STATISTICS_RATE if self.progress else 1)
            state = self.standardize(scene.observation).clamp(-LIMIT, LIMIT)
            ball = self.ball(scene, min(config.box_eps, config.eps) * self.risen, config.units)
            low, high, usual = (x.clamp(-1, 1) for x in (*scene.bounds(ball), scene.policy(scene.observation)))
        worst = lowest(partial(self.value, state), low, high).view_as(segment.reward)
        target, known = (x.flatten() for x in worst_case_targets(segment, worst))
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(state), device=state.device).chunk(MINIBATCHES):
                errors = F.mse_loss(self.value(state[rows], action[rows]), target[rows], reduction="none")
                self.optimizer.descend((errors * known[rows]).mean(), 1.0)
        with torch.no_grad():
            gain = self.value(state, action) - self.value(state, usual)
        return segment.advantage + config.weight * self.progress * gain.view_as(segment.advantage)
