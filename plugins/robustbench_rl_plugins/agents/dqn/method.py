"""Deep Q-learning (Mnih et al. 2015), with n-step returns and double Q-learning (van Hasselt et al. 2016).

The network minimises the Huber loss between Q(s, a) and Σₖ γᵏrₖ + γⁿ(1 − d)·Q′(s′, a′), where a′ is the best
action under Q, or without `double` under Q′.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit import Adam, Experience, Graphed, Learner, Lesson, Scene, TrainContext, Transitions, polyak
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.dqn import DqnConfig
from robustbench_rl_plugins.agents.dqn.network import QNetwork

MAX_GRADIENT_NORM = 10
STATISTICS_BATCH = 1_024


def build(context: BuildContext[DqnConfig]) -> QNetwork:
    return QNetwork(context.task, context.config)


class Dqn(Learner):
    """A defense may use or extend this as its own learner. The frames then carry Gaussian noise of its `sigma`."""

    model: QNetwork

    def __init__(self, context: TrainContext[Any], network: QNetwork | None = None) -> None:
        self.config = config = context.agent_config or context.config
        network = network or QNetwork(context.task, config)
        self.model = self.network = network.to(context.device)
        self.coach = context.coach
        start = self.coach and self.coach.starting_policy()
        self._fresh = start is None
        if start is not None:
            network.load_state_dict(start.state_dict())
        self.target = copy.deepcopy(network)
        self.optimizer = Adam(network.parameters(), config.lr, final_share=config.final_lr)
        self.experience = self.new_experience(context)
        self.held, self.left = torch.zeros(2, config.envs, dtype=torch.long, device=context.device)
        self._descend = Graphed(self.descend, context.device)

    def new_experience(self, context: TrainContext[Any]) -> Experience:
        config, noise = self.config, context.config.sigma if context.agent_config else 0.0

        def reward(value: NDArray[Any], terminated: NDArray[Any]) -> NDArray[Any]:
            value = value - config.end_penalty * (terminated & (value == 0))
            return np.sign(value) if config.clip_rewards else value

        return Experience(
            context, envs=config.envs, capacity=config.buffer, noise=noise, reward=reward, scene=self._scene
        )

    def _scene(self, observation: Tensor) -> Scene:
        return Scene(observation=observation, policy=self.network, bounds=self.network.bounds)

    def update(self, step: int) -> Mapping[str, Tensor]:
        if step % self.config.burst == 0:
            self.gather(self.experience, self.network, self.epsilon(step))
        return {"temporal difference": self.learn(step)}

    def gather(self, experience: Experience, network: QNetwork, epsilon: float) -> None:
        config = self.config

        def act(observation: Tensor) -> Tensor:
            values = network(observation)
            greedy = values.argmax(1)
            explores = torch.rand_like(values[:, 0]) < epsilon
            drawn = torch.randint_like(greedy, values.shape[1])
            if config.persistence > 1:  # εz-greedy (Dabney et al. 2021): held for n steps or more with chance 1/n
                starts, lengths = explores & (self.left == 0), torch.rand_like(values[:, 0]).reciprocal()
                self.left = torch.where(starts, lengths.clamp_max(config.persistence).long(), self.left)
                self.held = drawn = torch.where(starts, drawn, self.held)
                explores, self.left = self.left > 0, (self.left - 1).clamp_min(0)
            return torch.where(explores, drawn, greedy)

        for _ in range(config.gather):
            experience.step(act)
        while experience.steps < max(config.warmup, config.envs * (config.n_step + 1)):
            experience.step(act)

    def epsilon(self, step: int) -> float:
        fallen = min(1, step / (self.config.exploration * self.config.steps)) if self._fresh else 1
        return 1 - fallen * (1 - self.config.final_exploration)

    def learn(self, step: int) -> Tensor:
        config = self.config
        if step == 0 and config.standardize and self._fresh:
            observations = self.experience.sample(STATISTICS_BATCH, config.gamma).observation
            for network in (self.network, self.target, self.model):
                network.fit(observations)
        self.optimizer.decay(step / config.steps)
        loss = self._descend(self.experience.sample(config.batch, config.gamma, config.n_step))
        if (step + 1) % config.target_every == 0:
            polyak(self.target, self.network, 1)
        return loss

    def descend(self, batch: Transitions) -> Tensor:
        config = self.config
        with torch.no_grad():
            values = self.target(batch.next_observation)
            best = (self.network(batch.next_observation) if config.double else values).argmax(1, keepdim=True)
            target = batch.reward + batch.discount * values.gather(1, best)[:, 0]
        output = self.network(batch.observation)
        loss = F.huber_loss(output.gather(1, batch.action[:, None])[:, 0], target, delta=config.huber)
        if self.coach:
            lesson = Lesson(**vars(self._scene(batch.observation)), output=output, action=batch.action)
            loss = loss + self.coach.penalty(lesson)
        self.optimizer.descend(loss, MAX_GRADIENT_NORM)
        return loss

    def budget(self) -> Mapping[str, int]:
        return {"env_steps": self.experience.steps}
