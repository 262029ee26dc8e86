"""Implicit Q-learning (Kostrikov et al. 2022, arXiv:2110.06169), with CORL's settings.

With u = minᵢ Q′ᵢ(s, a) − V(s), the value minimises |τ − 1[u < 0]|·u², and the critics bootstrap from V(s′). The actor
clones the dataset with weights min(exp(βu), 100). No action outside the dataset is ever valued.
"""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.kit import Adam, TrainContext, Transitions, mlp, polyak
from robustbench_rl_plugins.agents.actor_critic import RELU, Deterministic
from robustbench_rl_plugins.agents.iql import IqlConfig
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss

MAX_WEIGHT = 100
RETURN_RANGE = 1_000

build = Deterministic


class IqlLearner(OfflineLearner):
    model: Deterministic

    def __init__(self, context: TrainContext[IqlConfig]) -> None:
        super().__init__(context, build(context))
        config, model = context.config, self.model
        returns = [float(episode.rewards.sum()) for episode in context.dataset.episodes]
        if config.scale_rewards and max(returns) > min(returns):
            self.data = replace(self.data, reward=self.data.reward * RETURN_RANGE / (max(returns) - min(returns)))
        self.critics = copy.deepcopy(model.critics)
        self.value = mlp([model.states, *[config.hidden] * config.layers, 1], RELU).to(context.device)
        self.log_std = torch.zeros(model.actions, device=context.device, requires_grad=True)
        self.optimizer = self.adam([*self.critics.parameters(), *self.value.parameters()])
        self.actor_optimizer = Adam([*model.actor.parameters(), self.log_std], config.lr, final_share=0)

    def prepare(self, step: int) -> bool:
        self.actor_optimizer.decay((1 - math.cos(math.pi * step / self.config.steps)) / 2)
        return True

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        with torch.no_grad():
            q, following = model.critics(state, batch.action).amin(0), self.value(batch.next_observation)[:, 0]
        advantage = q - self.value(state)[:, 0]
        value = ((config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()
        critic = critic_loss(self.critics(state, batch.action), batch, following) / 2
        self.optimizer.descend(value + critic)
        polyak(model.critics, self.critics, config.tau)

        cloning = (model.actor(state) - batch.action).square()
        if not config.deterministic:
            log_std = self.log_std.clamp(-20, 2)
            cloning = cloning / (2 * (2 * log_std).exp()) + log_std
        actor = ((config.beta * advantage.detach()).exp().clamp_max(MAX_WEIGHT) * cloning.sum(1)).mean()
        self.actor_optimizer.descend(actor)
        return {"value": value, "critic": critic, "actor": actor}
