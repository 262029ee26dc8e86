"""BCQ (Fujimoto, Meger and Precup 2019, arXiv:1812.02900).

A VAE proposes actions like the dataset's, and a network ξ moves each by at most Φ to raise Q₁. The critics bootstrap
from the best proposal under λ·minᵢ Q′ᵢ + (1 − λ)·maxᵢ Q′ᵢ. The policy takes the best proposal under Q₁.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import StepContext, TrainContext, Transitions, mlp, polyak
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.actor_critic import RELU, Continuous, Critics, best_candidate
from robustbench_rl_plugins.agents.bcq import BcqConfig
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss

LATENT_CLIP = 0.5
KL_WEIGHT = 0.5


class Bcq(Continuous):
    def __init__(self, context: BuildContext[BcqConfig]) -> None:
        super().__init__(context.task)
        self.config = config = context.config
        hidden = [max(1, round(config.hidden * config.taper**i)) for i in range(config.layers)]
        self.latent = 2 * self.actions
        self.decoder = mlp([self.states + self.latent, *[config.vae_hidden] * 2, self.actions], RELU)
        self.mover = mlp([self.states + self.actions, *hidden, self.actions], RELU)
        self.critics = Critics(self.states + self.actions, hidden)

    def decode(self, state: Tensor, latent: Tensor) -> Tensor:
        return self.decoder(torch.cat([state, latent], 1)).tanh()

    def propose(self, state: Tensor, noise: Tensor, mover: nn.Module | None = None) -> Tensor:
        action = self.decode(state, noise.clamp(-LATENT_CLIP, LATENT_CLIP))
        return (action + self.config.phi * (mover or self.mover)(torch.cat([state, action], 1)).tanh()).clamp(-1, 1)

    def choose(self, state: Tensor, context: StepContext) -> Tensor:
        noise = context.rng.normal((len(state), self.config.candidates, self.latent))
        return best_candidate(self.propose, self.critics.first, state, noise)


build = Bcq


class BcqLearner(OfflineLearner):
    model: Bcq

    def __init__(self, context: TrainContext[BcqConfig]) -> None:
        super().__init__(context, Bcq(context))
        model, sizes = self.model, [context.config.vae_hidden] * 2
        self.encoder = mlp([model.states + model.actions, *sizes, 2 * model.latent], RELU).to(context.device)
        self.critics, self.target_mover = copy.deepcopy(model.critics), copy.deepcopy(model.mover)
        self.vae_optimizer = self.adam([*self.encoder.parameters(), *model.decoder.parameters()])
        self.critic_optimizer = self.adam(self.critics.parameters())
        self.mover_optimizer = self.adam(model.mover.parameters())

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        mean, log_std = self.encoder(torch.cat([state, batch.action], 1)).chunk(2, 1)
        log_std = log_std.clamp(-4, 15)
        std = log_std.exp()
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).mean()
        rebuilt = model.decode(state, mean + std * torch.randn_like(std))
        vae = F.mse_loss(rebuilt, batch.action) + KL_WEIGHT * divergence
        self.vae_optimizer.descend(vae)

        with torch.no_grad():
            states = batch.next_observation.repeat(config.samples, 1)
            noise = torch.randn(len(states), model.latent, device=states.device)
            values = model.critics(states, model.propose(states, noise, self.target_mover))
            value = values.amax(0).lerp(values.amin(0), config.lam).view(config.samples, -1).amax(0)
        critic = critic_loss(self.critics(state, batch.action), batch, value)
        self.critic_optimizer.descend(critic)

        mover = -self.critics.first(state, model.propose(state, torch.randn_like(std))).mean()
        self.mover_optimizer.descend(mover)
        polyak(model.critics, self.critics, config.tau)
        polyak(self.target_mover, model.mover, config.tau)
        return {"vae": vae, "critic": critic, "perturbation": mover}
