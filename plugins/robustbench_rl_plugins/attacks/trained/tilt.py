"""An attack on a smoothed victim under an episode's budget, which learns from the victim's own noise.

The frame that the victim sees is a draw from N(s + δ, σ²I). So δ is the mean of a Gaussian policy whose exploration
costs no budget, and PPO's clipped objective applies with no gradient through the victim. The network gives δ as a share
of the budget that is left. That budget follows from the earlier shares, so the objective is differentiated through it,
and each δ is charged for what it takes from the later ones.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robustbench_rl.kit import (
    Adam,
    Attack,
    AttackContext,
    AttackTrainContext,
    Learner,
    PpoActor,
    Standardizer,
    advantages,
    mlp,
)
from robustbench_rl.plugin import BuildContext, Unsupported
from robustbench_rl_plugins.attacks.trained import TiltConfig
from robustbench_rl_plugins.attacks.trained.watching import Log, finished, span

LIMIT = 8.0  # in stds
LAMBDA, CLIP = 0.9, 0.2
MINIBATCHES = 8


class Tilt(Attack, nn.Module):
    def __init__(self, context: BuildContext[TiltConfig]) -> None:
        super().__init__()
        (states,), (size,) = context.task.input_shape, context.task.observation_space.shape
        self.standardize = Standardizer(states)
        self.actor = PpoActor(states + 1, size, discrete=False)
        self.log: Log | None = None
        self.unit = torch.ones(())
        """The threat's unit in each dimension, which is zero where nothing may change."""

    def features(self, states: Tensor, times: Tensor) -> Tensor:
        return torch.cat([self.standardize(states).clamp(-LIMIT, LIMIT), times], -1)

    def shares(self, features: Tensor) -> Tensor:
        """Vectors shorter than 1."""
        output = self.actor(features) * (self.unit > 0)
        length = output.norm(dim=-1, keepdim=True).clamp_min(1e-9)
        return output * (0.999 * length.tanh() / length)

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        time = torch.full_like(observation[:, :1], 2 * context.step / context.task.horizon - 1)
        self.unit = context.ball.scale
        with torch.no_grad():
            delivered = context.ball.at(self.shares(self.features(context.true_input, time)))
        if self.log:
            self.log.add(context, context.true_input, time, delivered - observation, context.ball.radius[:, None])
        return delivered


class TiltLearner(Learner):
    model: Tilt

    def __init__(self, context: AttackTrainContext[TiltConfig]) -> None:
        if context.sigma is None or context.threat.per != "episode":
            raise Unsupported("tilt needs a victim whose first filter is smoothing, and a budget for the episode")
        self.context, self.sigma, self.model = context, context.sigma, Tilt(context).to(context.device)
        direction = context.load_attack(f"offset:effort={context.config.effort}").direction
        self.model.actor.start_at(nn.functional.normalize(direction, dim=0) * math.sqrt(2 / span(context)))
        self.critic = mlp([context.task.input_shape[0] + 2, 64, 64, 1], nn.Tanh).to(context.device)
        self.actor_optimizer = Adam(self.model.actor.layers.parameters(), context.config.lr, final_share=0.1)
        self.critic_optimizer = Adam(self.critic.parameters(), 3e-3)
        rewards, lengths, _, _, (states, *_) = self._play()
        self.model.standardize.fit(states[torch.arange(len(states), device=states.device)[:, None] < lengths])
        self.scale = rewards.sum(0).abs().mean().clamp_min(1e-6) / 2

    def update(self, step: int) -> Mapping[str, Tensor]:
        model, config = self.model, self.context.config
        rewards, lengths, done, noise, (states, times, errors, budgets) = self._play()
        running = torch.arange(len(states), device=states.device)[:, None] < lengths
        features = model.features(states, times)
        known = torch.cat([features, 2 * budgets / max(config.eps, 1e-30) - 1], -1)
        with torch.no_grad():
            usual = -(rewards / self.scale).mean(1).flip(0).cumsum(0).flip(0)[:, None]
            values = self.critic(known)[..., 0] + usual
            gains = advantages(-rewards / self.scale, values, lengths, done, 1, LAMBDA)
            targets, gains = gains + values - usual, gains / (gains[running].std(correction=0) + 1e-8)
        self.actor_optimizer.decay(step / config.steps)
        for _ in range(config.epochs):
            for part in torch.randperm(config.episodes, device=states.device).chunk(MINIBATCHES):
                moved = errors[:, part] - self._errors(features[:, part])
                seen, gain, counts = noise[:, part], gains[:, part], running[:, part]
                ratio = ((seen.square() - (seen + moved).square()).sum(-1) / (2 * self.sigma**2)).clamp_max(5).exp()
                actor = -(torch.minimum(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain) * counts).mean()
                critic = ((self.critic(known[:, part])[..., 0] - targets[:, part]).square() * counts).mean()
                self.actor_optimizer.descend(actor, max_norm=1)
                self.critic_optimizer.descend(critic)
        return {"actor": actor, "critic": critic}

    def _errors(self, features: Tensor) -> Tensor:
        """What the network would now add to each frame of these episodes."""
        shares = self.model.shares(features)
        kept = (1 - shares.square().sum(-1, keepdim=True)).log() / 2
        return self.context.config.eps * self.model.unit * shares * (kept.cumsum(0) - kept).exp()

    def _play(self) -> tuple[Tensor, Tensor, Tensor, Tensor, list[Tensor]]:
        config = self.context.config
        log = self.model.log = Log()
        played = self.context.rollout(self.model, config.episodes, horizon=config.horizon)
        self.model.log = None
        columns = log.columns(config.episodes)
        unseen = len(played.rewards) - len(columns[0])  # the paper protocol leaves the first step alone
        done = finished(played, self.context)
        return played.rewards[unseen:], played.lengths - unseen, done, played.noise()[unseen:], columns
