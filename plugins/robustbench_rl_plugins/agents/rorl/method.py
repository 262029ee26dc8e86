"""RORL (Yang et al. 2022, arXiv:2206.02829): SAC over the minimum of many critics, with three terms at states ŝ near s.

- The critics keep Qᵢ(ŝ, a) near Qᵢ(s, a) at the worst ŝ, and a rise costs four times as much as a fall.
- At the policy's own actions at ŝ, each critic is pulled down by λ stds of the ensemble.
- The policy keeps the two-way KL divergence between s and the worst ŝ small.
"""

import copy
from functools import partial

import torch
from torch import Tensor

from robustbench_rl.kit import TrainContext, Transitions, polyak
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.actor_critic import ActorCritic
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss
from robustbench_rl_plugins.agents.rorl import RorlConfig

RISE_WEIGHT = 0.8


def build(context: BuildContext[RorlConfig]) -> ActorCritic:
    return ActorCritic(context, context.config.critics, min_log_std=-5)


def two_way_kl(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """KL(p‖q) + KL(q‖p) for diagonal Gaussians, each given as its mean and log std."""
    gap = (first[0] - second[0]).square()
    one, other = (2 * first[1]).exp(), (2 * second[1]).exp()
    return (((one + gap) / other + (other + gap) / one) / 2 - 1).sum(-1)


class RorlLearner(OfflineLearner):
    model: ActorCritic

    def __init__(self, context: TrainContext[RorlConfig]) -> None:
        super().__init__(context, build(context))
        self.critics = copy.deepcopy(self.model.critics)
        self.log_alpha = torch.zeros((), device=context.device, requires_grad=True)
        self.lam = torch.zeros((), device=context.device)
        self.actor_optimizer = self.adam([*self.model.actor.parameters(), self.log_alpha])
        self.critic_optimizer = self.adam(self.critics.parameters())

    def prepare(self, step: int) -> bool:
        self.lam.fill_(max(self.config.final_lam, self.config.lam - step * self.config.lam_decay))
        return True

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        count = max(1, round(config.smoothed * len(state)))
        near = partial(self._near, state[:count])
        with torch.no_grad():
            alpha = self.log_alpha.exp()
            following, log_density = model.actor.sample(batch.next_observation)
            value = model.critics(batch.next_observation, following).amin(0) - alpha * log_density
            shifted, strayed = near(config.radius).flatten(0, 1), near(config.ood_radius).flatten(0, 1)
            actions = [batch.action, batch.action[:count].repeat(config.samples, 1), model.actor.sample(strayed)[0]]
        values = self.critics(torch.cat([state, shifted, strayed]), torch.cat(actions))
        known, moved, doubted = values.split([len(each) for each in actions], 1)
        change = moved.unflatten(1, (config.samples, count)) - known[:, None, :count]
        smoothing = (torch.where(change > 0, RISE_WEIGHT, 1 - RISE_WEIGHT) * change.square()).mean(0).amax(0).mean()
        ood = (doubted - (doubted - self.lam * doubted.std(0)).detach()).square().mean()
        critic = critic_loss(known, batch, value) + config.critic_weight * smoothing + config.ood_weight * ood
        self.critic_optimizer.descend(critic)

        action, log_density = model.actor.sample(state)
        actor = (alpha * log_density - self.critics(state, action).amin(0)).mean()
        mean, log_std = model.actor(torch.cat([state[None, :count], near(config.radius)]))
        actor += config.policy_weight * two_way_kl((mean[0], log_std[0]), (mean[1:], log_std[1:])).amax(0).mean()
        self.actor_optimizer.descend(actor - self.log_alpha * (log_density.detach().mean() - model.actions))
        polyak(model.critics, self.critics, config.tau)
        return {"critic": critic, "actor": actor}

    def _near(self, state: Tensor, radius: float) -> Tensor:
        """States of shape (samples, batch, size), within a radius in raw units. The batch shares its offsets."""
        offsets = state.new_empty(self.config.samples, 1, state.shape[1]).uniform_(-radius, radius)
        return state + offsets / self.model.standardize.std
