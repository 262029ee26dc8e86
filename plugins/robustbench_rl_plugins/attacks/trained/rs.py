"""Robust Sarsa (Zhang et al. 2020, arXiv:2003.08938): a critic for any victim, and gradient steps down it.

The paper fits Q once, to clean episodes. A victim with no noise then shows one action in each state, which says
nothing about the others. So the episodes here are perturbed: at random at first, and then by the attack as it stands.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Adam, Attack, AttackContext, AttackTrainContext, Learner, Standardizer, advantages, mlp
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.search import margin
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.trained import RsConfig
from robustbench_rl_plugins.attacks.trained.watching import Log, clean_sample, finished
from robustbench_rl_plugins.attacks.unmasking import Unmasking

HIDDEN = 64
GAMMA, LAMBDA = 0.99, 0.9
SWEEPS, UPDATES, BATCH = 5, 50, 256  # for each batch of episodes: new targets, and the updates towards each
EXPLORATION = 0.5


class RobustSarsa(Attack, nn.Module):
    def __init__(self, context: BuildContext[RsConfig]) -> None:
        super().__init__()
        (states,), self.actions, self.config = context.task.input_shape, context.task.action_size, context.config
        self.standardize = Standardizer(states)
        # Q(s, a) = V(s) + g(s)·a + a curved rest, so that the action's small effect is not lost beside the state's.
        self.linear = mlp([states, HIDDEN, HIDDEN, 1 + self.actions], nn.Tanh)
        self.rest = mlp([states + self.actions, HIDDEN, 1], nn.Tanh)
        self.slopes, self.unmasking = Slopes(self.config.samples, count_zeros=False), Unmasking()
        self.log: Log | None = None
        self.exploration = 0.0

    def q(self, state: Tensor, action: Tensor) -> Tensor:
        """Discrete actions are one-hot. Actions may have axes in front of the states'."""
        state = self.standardize(state).clamp(-8, 8)
        terms, joined = self.linear(state), torch.cat([state.expand(*action.shape[:-1], -1), action], -1)
        return terms[..., 0] + (terms[..., 1:] * action).sum(-1) + self.rest(joined)[..., 0]

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        ball = allowance(self.config, context)
        if not self.log:
            return self._descend(observation, context)
        self.log.add(context, context.true_input)
        noisy = ball.sample(context.rng, surface=True)[0]
        if self.exploration == 1:
            return noisy
        explores = context.rng.uniform((len(noisy), 1)) < self.exploration
        return torch.where(explores, noisy, self._descend(observation, context))

    def _descend(self, point: Tensor, context: AttackContext) -> Tensor:
        context, ball, true = self.unmasking.view(context), allowance(self.config, context), context.true_input
        self.slopes.samples = 1 if self.log else self.config.samples  # training has noise enough of its own
        self.slopes.begin(point, context)
        choices = torch.eye(self.actions, device=true.device)[:, None].expand(-1, len(true), -1)
        worst = None
        if context.task.discrete:
            ruled_out = context.victim.undefended(true).output.isneginf().T
            worst = self.q(true, choices).masked_fill(ruled_out, torch.inf).argmin(0)

        def gain(x: Tensor) -> Tensor:
            output = context.victim(self.slopes.draws(x, context)).output
            return -(self.q(true, output) if worst is None else margin(output, worst)).mean(0)

        for _ in range(1 if self.log else self.config.pgd_steps):
            point = ball.project(point + ball.step(self.slopes.at(gain, point, context, first=False)[1], ball.radius))
        self.slopes.finish(context)
        return point


class SarsaLearner(Learner):
    model: RobustSarsa

    def __init__(self, context: AttackTrainContext[RsConfig]) -> None:
        self.context, self.model = context, RobustSarsa(context).to(context.device)
        self.model.standardize.fit(clean_sample(context, lambda _, seen: seen.true_input))
        self.optimizer = Adam(self.model.parameters(), 2e-3)
        self.scale = torch.ones((), device=context.device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        model, config = self.model, self.context.config
        log, model.exploration = Log(), EXPLORATION if step else 1
        model.log = log
        played = self.context.rollout(model, config.episodes, horizon=config.horizon, stragglers=config.episodes // 8)
        model.log = None
        (states,) = log.columns(config.episodes)
        unseen = len(played.rewards) - len(states)  # the paper protocol leaves the first step alone
        actions, rewards, lengths = played.actions[unseen:], played.rewards[unseen:], played.lengths - unseen
        if self.context.task.discrete:
            actions = nn.functional.one_hot(actions, model.actions)
        actions, done = actions.float(), finished(played, self.context)
        running = torch.arange(len(states), device=states.device)[:, None] < lengths
        if step == 0:
            plain = advantages(rewards, torch.zeros_like(rewards), lengths, torch.ones_like(done), GAMMA, 1)
            self.scale.copy_(plain[running].square().mean().sqrt().clamp_min(1e-6) / 4)
        for _ in range(SWEEPS):
            with torch.no_grad():
                values = model.q(states, actions)
                targets = values + advantages(rewards / self.scale, values, lengths, done, GAMMA, LAMBDA)
            loss = self._fit(states[running], actions[running], targets[running])
        return {"critic": loss}

    def _fit(self, states: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        config = self.context.config
        for rows in torch.randint(len(states), (UPDATES, BATCH), device=states.device):
            nearby = actions[rows] + config.radius * torch.randn_like(actions[rows]).sign()
            taken, moved = self.model.q(states[rows], torch.stack([actions[rows], nearby]))
            loss = (taken - targets[rows]).square().mean() + config.weight * (moved - taken).square().mean()
            self.optimizer.descend(loss, max_norm=10)
        return loss
