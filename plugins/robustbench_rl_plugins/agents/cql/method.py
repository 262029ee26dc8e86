"""Conservative Q-learning (Kumar et al. 2020, arXiv:2006.04779), in the form that the DMBP paper trains.

It is SAC with a fixed α, on a dataset. Each critic's loss gains w·(log Σⱼ exp(Q(s, aⱼ) − log q(aⱼ)) − Q(s, a)),
where the aⱼ are drawn uniformly, from π(·|s) and from π(·|s′), and q is the density of each one's sampler.
"""

import copy
import math

import torch
from torch import Tensor, nn

from robustbench_rl.kit import TrainContext, Transitions, polyak
from robustbench_rl_plugins.agents.actor_critic import ActorCritic, cautious
from robustbench_rl_plugins.agents.cql import CqlConfig
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss

CACHED_UNITS = 2**17  # a critic's activations in one layer that a CPU's cache holds

build = ActorCritic


class CqlLearner(OfflineLearner):
    model: ActorCritic

    def __init__(self, context: TrainContext[CqlConfig]) -> None:
        model = build(context)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                for matrix in parameter.data.view(-1, *parameter.shape[-2:]):
                    nn.init.xavier_uniform_(matrix)
        super().__init__(context, model)
        self.critics = copy.deepcopy(model.critics)
        self.actor_optimizer = self.adam(model.actor.parameters(), context.config.actor_lr)
        self.critic_optimizer = self.adam(self.critics.parameters())

    def values(self, state: Tensor, actions: Tensor) -> Tensor:
        """Of shape (critics, copies, batch). A CPU takes a few copies at a time, which is quicker."""
        size = max(1, CACHED_UNITS // (len(state) * self.config.hidden)) if state.is_cpu else len(actions)
        parts = [self.critics(state.repeat(len(part), 1), part.flatten(0, 1)) for part in actions.split(size)]
        return torch.cat(parts, 1).unflatten(1, actions.shape[:2])

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        own, own_density = model.actor.sample(state, config.samples)
        with torch.no_grad():
            following, following_density = model.actor.sample(batch.next_observation, config.samples)
            value = cautious(model.critics(batch.next_observation, following[0]), config.pessimism)
            value -= config.alpha * following_density[0]
            uniform = torch.empty_like(own).uniform_(-1, 1)
            uniform_density = torch.full_like(own_density, -model.actions * math.log(2))
            actions = torch.cat([batch.action[None], uniform, own, following])
            densities = torch.cat([uniform_density, own_density, following_density])

        # Every action is valued at s, even those drawn at s′. The dataset's comes first, and is not in the sum.
        values = self.values(state, actions)
        penalty = (values[:, 1:] - densities).logsumexp(1) - values[:, 0]
        critic = critic_loss(values[:, 0], batch, value) + config.weight * penalty.mean(1).sum()
        self.critic_optimizer.descend(critic)

        actor = (config.alpha * own_density[0] - self.critics(state, own[0]).amin(0)).mean()
        self.actor_optimizer.descend(actor)
        polyak(model.critics, self.critics, config.tau)
        return {"critic": critic, "actor": actor}
