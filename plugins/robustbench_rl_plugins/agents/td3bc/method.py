"""TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860).

The critics bootstrap from B = minᵢ Q′ᵢ(s′, π′(s′) + clipped noise). At every second update the actor minimises
−α·mean Q₁(s, π(s)) / mean|Q₁(s, π(s))| + (π(s) − a)², with no gradient through the divisor.
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit import TrainContext, Transitions, polyak
from robustbench_rl_plugins.agents.actor_critic import Deterministic
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss
from robustbench_rl_plugins.agents.td3bc import Td3BcConfig

build = Deterministic


class Td3BcLearner(OfflineLearner):
    model: Deterministic

    def __init__(self, context: TrainContext[Td3BcConfig]) -> None:
        super().__init__(context, build(context))
        self.critics, self.target_actor = copy.deepcopy(self.model.critics), copy.deepcopy(self.model.actor)
        self.actor_optimizer = self.adam(self.model.actor.parameters())
        self.critic_optimizer = self.adam(self.critics.parameters())

    def prepare(self, step: int) -> bool:
        return step % self.config.actor_every == 0

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        with torch.no_grad():
            noise = (config.noise * torch.randn_like(batch.action)).clamp(-config.noise_clip, config.noise_clip)
            following = (self.target_actor(batch.next_observation) + noise).clamp(-1, 1)
            value = model.critics(batch.next_observation, following).amin(0)
        losses = {"critic": critic_loss(self.critics(state, batch.action), batch, value)}
        self.critic_optimizer.descend(losses["critic"])
        if periodic:
            action = model.actor(state)
            q = self.critics.first(state, action)
            losses["actor"] = F.mse_loss(action, batch.action) - config.alpha * q.mean() / q.detach().abs().mean()
            self.actor_optimizer.descend(losses["actor"])
            polyak(model.critics, self.critics, config.tau)
            polyak(self.target_actor, model.actor, config.tau)
        return losses
