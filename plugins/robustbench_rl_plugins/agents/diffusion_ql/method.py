"""Diffusion-QL (Wang, Hunt and Zhou 2023, arXiv:2208.06193).

The actor is a DDPM over actions. It minimises its noise-prediction loss on the dataset, less
η·mean Qᵢ(s, ã) / mean|Qⱼ(s, ã)|, with gradients through the whole chain that draws ã. The policy draws several
actions, and picks one by softmax(minᵢ Q′ᵢ).
"""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import StepContext, TrainContext, Transitions, mlp, polyak
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.actor_critic import RELU, Continuous, Critics, best_candidate
from robustbench_rl_plugins.agents.diffusion_ql import DiffusionQlConfig
from robustbench_rl_plugins.agents.offline import OfflineLearner, critic_loss

EMBEDDING = 16
AVERAGE_EVERY = 5
MAX_GRADIENT_NORM = 10
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": RELU, "mish": nn.Mish}


class Diffusion(nn.Module):
    sinusoids: Tensor
    levels: Tensor

    def __init__(self, states: int, actions: int, config: DiffusionQlConfig) -> None:
        super().__init__()
        count, activation = config.diffusion_steps, ACTIVATIONS[config.activation]
        self.alphas = [math.exp(-0.1 / count - 4.95 * (2 * t - 1) / count**2) for t in range(1, count + 1)]
        self.alpha_bars = [math.prod(self.alphas[:t]) for t in range(count + 1)]
        self.time = mlp([EMBEDDING, 2 * EMBEDDING, EMBEDDING], activation)
        self.layers = mlp([actions + EMBEDDING + states, *[config.hidden] * config.layers, actions], activation)
        angles = torch.arange(count)[:, None] * torch.exp(-math.log(10_000) * torch.linspace(0, 1, EMBEDDING // 2))
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)
        self.register_buffer("levels", torch.tensor(self.alpha_bars[1:])[:, None], persistent=False)

    def sample(self, state: Tensor, noise: Tensor) -> Tensor:
        """The reverse chain. Of noise shaped (batch, T, actions), the first draw starts it, and the rest enter it."""
        times, action = self.time(self.sinusoids), noise[:, 0]
        for t in range(len(self.alphas), 0, -1):
            alpha, bar, before = self.alphas[t - 1], self.alpha_bars[t], self.alpha_bars[t - 1]
            predicted = self.layers(torch.cat([action, times[t - 1].expand(len(state), -1), state], 1))
            clean = (action.sub(predicted, alpha=math.sqrt(1 - bar)) / math.sqrt(bar)).clamp(-1, 1)
            if t > 1:
                action = (1 - before) * math.sqrt(alpha) / (1 - bar) * action
                action = action.add(clean, alpha=(1 - alpha) * math.sqrt(before) / (1 - bar))
                action = action.add(noise[:, t - 1], alpha=math.sqrt((1 - alpha) * (1 - before) / (1 - bar)))
        return clean

    def loss(self, state: Tensor, action: Tensor) -> Tensor:
        t, noise = torch.randint(len(self.alphas), (len(state),), device=state.device), torch.randn_like(action)
        noisy = self.levels[t].sqrt() * action + (1 - self.levels[t]).sqrt() * noise
        time = F.embedding(t, self.time(self.sinusoids))
        return F.mse_loss(self.layers(torch.cat([noisy, time, state], 1)), noise)


class DiffusionQl(Continuous):
    def __init__(self, context: BuildContext[DiffusionQlConfig]) -> None:
        super().__init__(context.task)
        self.config = config = context.config
        self.actor = Diffusion(self.states, self.actions, config)
        hidden = [config.hidden] * config.layers
        self.critics = Critics(self.states + self.actions, hidden, activation=ACTIVATIONS[config.activation])

    def choose(self, state: Tensor, context: StepContext) -> Tensor:
        shape = (len(state), self.config.candidates)
        noise = context.rng.normal((*shape, self.config.diffusion_steps, self.actions))
        gumbel = -(-context.rng.uniform(shape).log()).log().flatten()  # the best, with this added, is a softmax's draw
        return best_candidate(self.actor.sample, lambda s, a: self.critics(s, a).amin(0) + gumbel, state, noise)


build = DiffusionQl


class DiffusionQlLearner(OfflineLearner):
    model: DiffusionQl

    def __init__(self, context: TrainContext[DiffusionQlConfig]) -> None:
        super().__init__(context, DiffusionQl(context))
        self.critics, self.target_actor = copy.deepcopy(self.model.critics), copy.deepcopy(self.model.actor)
        self.actor_optimizer = self.adam(self.model.actor.parameters(), context.config.actor_lr)
        self.critic_optimizer = self.adam(self.critics.parameters())

    def prepare(self, step: int) -> bool:
        return step % AVERAGE_EVERY == 0 and step >= self.config.average_after

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        config, model, state = self.config, self.model, batch.observation
        with torch.no_grad():
            states = batch.next_observation.repeat(config.samples, 1)
            values = model.critics(states, self._draw(self.target_actor, states))
            value = values.unflatten(1, (config.samples, -1)).amax(1).amin(0)
        critic = critic_loss(self.critics(state, batch.action), batch, value)
        self.critic_optimizer.descend(critic, MAX_GRADIENT_NORM)

        q = self.critics(state, self._draw(model.actor, state))
        raised, scale = torch.where(torch.rand((), device=q.device) < 0.5, q, q.flip(0))
        actor = model.actor.loss(state, batch.action) - config.eta * raised.mean() / scale.detach().abs().mean()
        self.actor_optimizer.descend(actor, MAX_GRADIENT_NORM)
        polyak(model.critics, self.critics, config.tau)
        if periodic:
            polyak(self.target_actor, model.actor, 1 - config.average)
        return {"critic": critic, "actor": actor}

    def _draw(self, actor: Diffusion, state: Tensor) -> Tensor:
        shape = (len(state), self.config.diffusion_steps, self.model.actions)
        return actor.sample(state, torch.randn(shape, device=state.device))
