"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

With y = Σₖ γᵏrₖ + γⁿ(1 − d)(minᵢ Q′ᵢ(s′, a′) − α log π(a′|s′)) over n steps, the critics minimise
(Qᵢ(s, a) − y)², and the actor minimises α log π(ã|s) − minᵢ Qᵢ(s, ã). α aims at an entropy of −|A|.
"""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from robustbench_rl.kit import Adam, Experience, Graphed, Learner, Lesson, Scene, TrainContext, Transitions, polyak
from robustbench_rl_plugins.agents.actor_critic import ActorCritic, cautious
from robustbench_rl_plugins.agents.sac import SacConfig

STATISTICS_EVERY = 100  # updates between small moves of the observation statistics


class Sac(Learner):
    model: ActorCritic

    def __init__(self, context: TrainContext[SacConfig]) -> None:
        self.config = config = context.config
        self.model = ActorCritic(context).to(context.device)
        self.coach = context.coach
        start = self.coach and self.coach.starting_policy()
        self._fresh = start is None
        if start is not None:
            self.model.load_state_dict(start.state_dict())
        self.critics = copy.deepcopy(self.model.critics)
        self.log_alpha = torch.tensor(math.log(0.2), device=context.device, requires_grad=True)
        self.actor_optimizer, self.critic_optimizer = (
            Adam(parameters, config.lr, final_share=config.final_lr)
            for parameters in ([*self.model.actor.parameters(), self.log_alpha], self.critics.parameters())
        )
        self.experience = Experience(context, envs=config.envs, capacity=config.buffer, scene=self._scene)
        self._learn = Graphed(self.learn, context.device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config = self.config
        for optimizer in (self.actor_optimizer, self.critic_optimizer):
            optimizer.decay(step / config.steps)
        self._gather(step)
        batch = self.experience.buffer.sample(config.batch, config.gamma, config.n_step)
        return {"critic": self._learn(batch, step % config.actor_every == 0)}

    def learn(self, batch: Transitions, with_actor: bool) -> Tensor:
        config, model = self.config, self.model
        state, next_state = model.standardize(batch.observation), model.standardize(batch.next_observation)
        with torch.no_grad():
            alpha = self.log_alpha.exp()
            next_action, log_density = model.actor.sample(next_state)
            value = cautious(model.critics(next_state, next_action), config.pessimism) - alpha * log_density
            target = batch.reward + batch.discount * value
        critic_loss = (self.critics(state, model.range.to_unit(batch.action)) - target).square().mean()
        self.critic_optimizer.descend(critic_loss)

        if with_actor:
            action, log_density = model.actor.sample(state)
            actor_loss = (alpha * log_density - self.critics(state, action).amin(0)).mean()
            if self.coach:
                scene, taken = self._scene(batch.observation), model.range.to_unit(batch.action)
                lesson = Lesson(**vars(scene), output=scene.policy(batch.observation), action=taken)
                actor_loss = actor_loss + self.coach.penalty(lesson)
            alpha_loss = -self.log_alpha * (log_density.detach().mean() - model.actions)
            self.actor_optimizer.descend(actor_loss + alpha_loss)
        polyak(model.critics, self.critics, config.tau)
        return critic_loss

    def snapshot(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return {name: value for name, value in weights.items() if not name.startswith("critics.")}

    def budget(self) -> Mapping[str, int]:
        return {"env_steps": self.experience.steps}

    def _scene(self, observation: Tensor) -> Scene:
        def policy(x: Tensor) -> Tensor:
            return self.model.actor(self.model.standardize(x))[0].tanh()

        return Scene(observation=observation, policy=policy, obs_std=self.model.obs_std)

    def _gather(self, step: int) -> None:
        config, model, experience = self.config, self.model, self.experience
        while experience.steps < max(config.warmup, config.envs * (config.n_step + 1)):
            experience.step(lambda x: model.range.to_task(x.new_empty(len(x), model.actions).uniform_(-1, 1)))
        experience.step(lambda x: model.range.to_task(model.actor.sample(model.standardize(x))[0]))
        if config.standardize and self._fresh and step % STATISTICS_EVERY == 0:
            model.standardize.fit(experience.buffer.sample(4096, config.gamma).observation, 0.05 if step else 1)
