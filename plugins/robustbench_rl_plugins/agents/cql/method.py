"""Conservative Q-learning (Kumar et al. 2020, arXiv:2006.04779), in the form that the DMBP paper trains.

It is SAC with a fixed α, on a dataset. Each critic's loss gains w·(log Σⱼ exp(Q(s, aⱼ) − log q(aⱼ)) − Q(s, a)),
where the aⱼ are drawn uniformly, from π(·|s) and from π(·|s′), and q is the density of each one's sampler.
"""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Learner, ReplayBuffer, TrainContext, polyak, set_lr
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.actor_critic import ActorCritic, cautious
from robustbench_rl_plugins.agents.cql import CqlConfig


def build(context: BuildContext[CqlConfig]) -> ActorCritic:
    return ActorCritic(context.task, context.config.hidden, context.config.layers)


class Cql(Learner):
    model: ActorCritic

    def __init__(self, context: TrainContext[CqlConfig]) -> None:
        self.config = config = context.config
        self.model = build(context)
        for name, parameter in self.model.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                for matrix in parameter.data.view(-1, *parameter.shape[-2:]):
                    nn.init.xavier_uniform_(matrix)
        if config.standardize:
            self.model.standardize.fit(context.dataset.observations.tile(context.task.frames))
        self.model.to(context.device)
        self.critics = copy.deepcopy(self.model.critics)
        self.actor_optimizer = torch.optim.Adam(self.model.actor.parameters(), config.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), config.lr, fused=True)
        self.sample = ReplayBuffer.from_episodes(context.task, context.dataset.episodes, context.device).sample

    def update(self, step: int) -> Mapping[str, Tensor]:
        config, model = self.config, self.model
        set_lr(self.critic_optimizer, config.lr, config.final_lr, step / config.steps)
        set_lr(self.actor_optimizer, config.actor_lr, config.final_lr, step / config.steps)
        batch = self.sample(config.batch, config.gamma, config.n_step)
        state, next_state = model.standardize(batch.observation), model.standardize(batch.next_observation)
        action = model.range.to_unit(batch.action)
        own, own_density = model.actor.sample(state, config.samples)
        with torch.no_grad():
            following, following_density = model.actor.sample(next_state, config.samples)
            value = (
                cautious(model.critics(next_state, following[0]), config.pessimism)
                - config.alpha * following_density[0]
            )
            target = batch.reward + batch.discount * value
            uniform = torch.empty_like(own).uniform_(-1, 1)
            uniform_density = torch.full_like(own_density, -action.shape[1] * math.log(2))
            actions = torch.cat([action[None], uniform, own, following])
            densities = torch.cat([uniform_density, own_density, following_density])

        # Every action is valued at s, even those drawn at s′. The dataset's comes first, and is not in the sum.
        values = self.critics(state.repeat(len(actions), 1), actions.flatten(0, 1)).unflatten(1, actions.shape[:2])
        penalty = (values[:, 1:] - densities).logsumexp(1) - values[:, 0]
        critic_loss = ((values[:, 0] - target).square() + config.weight * penalty).mean(1).sum()
        self.critic_optimizer.zero_grad()
        critic_loss.backward()
        self.critic_optimizer.step()

        actor_loss = (config.alpha * own_density[0] - self.critics(state, own[0]).amin(0)).mean()
        self.actor_optimizer.zero_grad()
        actor_loss.backward(inputs=list(model.actor.parameters()))
        self.actor_optimizer.step()
        polyak(model.critics, self.critics, config.tau)
        return {"critic": critic_loss, "actor": actor_loss}
