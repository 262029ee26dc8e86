"""Deep Q-learning (Mnih et al. 2015), with n-step returns and double Q-learning (van Hasselt et al. 2016).

The network minimises the Huber loss between Q(s, a) and Σₖ γᵏrₖ + γⁿ(1 − d)·Q′(s′, a′), where a′ is the best
action under Q, or without `double` under Q′.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Experience, Learner, Policy, StepContext, TrainContext, mlp, polyak
from robustbench_rl.plugin import BuildContext, Task
from robustbench_rl_plugins.agents.dqn import DqnConfig

MAX_GRADIENT_NORM = 10


class QNetwork(Policy):
    def __init__(self, task: Task, config: DqnConfig, linear: Callable[[int, int], nn.Module] = nn.Linear) -> None:
        super().__init__()
        self.layers = mlp([*task.input_shape, *[config.hidden] * config.layers, task.action_size], linear=linear)

    def forward(self, observation: Tensor) -> Tensor:
        return self.layers(observation)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self(observation)

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self(observation).gather(1, action[:, None])


def build(context: BuildContext[DqnConfig]) -> QNetwork:
    return QNetwork(context.task, context.config)


def learner(context: TrainContext[DqnConfig]) -> "Dqn":
    return Dqn(context, context.config, build(context))


def descend(loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()


class Dqn(Learner):
    """Trains `network` on frames with Gaussian noise of std `noise`. Defenses that change training extend it."""

    def __init__(self, context: TrainContext[Any], config: DqnConfig, network: QNetwork, noise: float = 0.0) -> None:
        self.config = config
        self.model = self.network = network.to(context.device)
        self.target = copy.deepcopy(network)
        self.optimizer = torch.optim.Adam(network.parameters(), config.lr, fused=True)
        self.experience = Experience(context, envs=config.envs, capacity=config.buffer, noise=noise)

    def update(self, step: int) -> Mapping[str, Tensor]:
        if step % self.config.burst == 0:
            self.gather(self.experience, self.network, step)
        return {"temporal difference": self.learn(step)}

    def gather(self, experience: Experience, network: QNetwork, step: int) -> None:
        config, epsilon = self.config, self.epsilon(step)

        def act(observation: Tensor) -> Tensor:
            values = network(observation)
            greedy = values.argmax(1)
            explores = torch.rand_like(values[:, 0]) < epsilon
            return torch.where(explores, torch.randint_like(greedy, values.shape[1]), greedy)

        for _ in range(config.gather):
            experience.step(act)
        while experience.steps < max(config.warmup, config.envs * (config.n_step + 1)):
            experience.step(act)

    def epsilon(self, step: int) -> float:
        fallen = min(1, step / (self.config.exploration * self.config.steps))
        return 1 - fallen * (1 - self.config.final_exploration)

    def learn(self, step: int) -> Tensor:
        config = self.config
        batch = self.experience.buffer.sample(config.batch, config.gamma, config.n_step)
        with torch.no_grad():
            values = self.target(batch.next_observation)
            best = (self.network(batch.next_observation) if config.double else values).argmax(1, keepdim=True)
            target = batch.reward + batch.discount * values.gather(1, best)[:, 0]
        loss = F.huber_loss(self.network.q(batch.observation, batch.action)[:, 0], target, delta=config.huber)
        descend(loss, self.optimizer)
        if (step + 1) % config.target_every == 0:
            polyak(self.target, self.network, 1)
        return loss

    def budget(self) -> Mapping[str, int]:
        return {"env_steps": self.experience.steps}
