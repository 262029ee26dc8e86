"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantages (Schulman et al. 2016).

With ρ the ratio of a choice's density now to its density when it was drawn, the actor maximises
min(ρA, clip(ρ, 1 ± c)·A). A critic, fitted to the returns, gives the advantages A.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit.adam import Adam
from robustbench_rl.kit.networks import TanhNetwork
from robustbench_rl.kit.rng import Rng

MAX_GRADIENT_NORM = 1.0


def _linear(layers: nn.Sequential) -> list[nn.Linear]:
    return [layer for layer in layers if isinstance(layer, nn.Linear)]


def _network(sizes: Sequence[int], last_gain: float) -> TanhNetwork:
    layers = TanhNetwork.through(sizes)
    for layer in _linear(layers):
        nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return layers


class PpoActor(nn.Module):
    """A tanh network that gives logits or, if not `discrete`, the mean of a Gaussian with one std for each output."""

    def __init__(
        self, inputs: int, outputs: int, *, discrete: bool, hidden: Sequence[int] = (64, 64), std: float = 1.0
    ) -> None:
        super().__init__()
        self.layers = _network([inputs, *hidden, outputs], 0.01)
        self.log_std = None if discrete else nn.Parameter(torch.full((outputs,), math.log(std)))

    def start_at(self, output: Tensor) -> None:
        """Make an untrained actor give about this output everywhere."""
        _linear(self.layers)[-1].bias.detach().copy_(output)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)

    def sample(self, features: Tensor, rng: Rng | None = None) -> Tensor:
        """Indices if discrete, and otherwise vectors, which are not clipped. The default is torch's own generator."""
        return self.sample_output(self(features), rng)

    def sample_output(self, output: Tensor, rng: Rng | None = None) -> Tensor:
        """The same, from what the network has already given."""
        if self.log_std is None:
            uniform = rng.uniform(output.shape) if rng else torch.rand_like(output)
            return (output - (-uniform.log()).log()).argmax(-1)
        return output.addcmul(self.log_std.exp(), rng.normal(output.shape) if rng else torch.randn_like(output))

    def judge(self, features: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The log density of each choice, and the mean entropy."""
        return self.judge_output(self(features), choices)

    def judge_output(self, output: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The same, from what the network has already given."""
        if self.log_std is None:
            logs = output.log_softmax(-1)
            return logs.gather(-1, choices[..., None])[..., 0], -(logs.exp() * logs).sum(-1).mean()
        spread = self.log_std.sum() + len(self.log_std) * math.log(2 * math.pi) / 2
        distance = ((choices - output) * (-self.log_std).exp()).square().sum(-1)
        return -distance / 2 - spread, spread + len(self.log_std) / 2


def generalised_advantages(
    rewards: Tensor, values: Tensor, terminated: Tensor, ended: Tensor, gamma: float, lam: float
) -> Tensor:
    """With steps on the first axis, of which `values` has one more. Episodes may follow one another in a column.

    Where an episode is cut, the value of its last step stands for that of the state that would have followed.
    """
    following = values[:-1].where(ended, values[1:]) * ~terminated
    errors, decay = rewards + gamma * following - values[:-1], gamma * lam * ~ended
    found = [torch.zeros_like(errors[0])]
    for error, share in zip(errors.flip(0), decay.flip(0), strict=True):
        found.append(error.addcmul(share, found[-1]))
    return torch.stack(found[1:]).flip(0)


def advantages(rewards: Tensor, values: Tensor, lengths: Tensor, finished: Tensor, gamma: float, lam: float) -> Tensor:
    """For episodes in columns. One that is not `finished` ends on the value of its last step, whose advantage is 0."""
    steps = torch.arange(len(rewards) + 1, device=rewards.device)[:, None]
    values = nn.functional.pad(values, (0, 0, 0, 1)) * (steps < lengths)
    over = steps[:-1] >= lengths - (~finished).long()  # these steps are paid their own value, and so have no error
    return generalised_advantages(values[:-1].where(over, rewards), values, over, over, gamma, lam)


def clipped_surrogate(log_density: Tensor, before: Tensor, gains: Tensor, clip: float) -> Tensor:
    ratio = (log_density - before).exp()
    return -torch.minimum(ratio * gains, ratio.clamp(1 - clip, 1 + clip) * gains).mean()


@dataclass(frozen=True, kw_only=True)
class PpoSettings:
    lr: float = 3e-4
    critic_lr: float | None = None
    """The default is `lr`."""
    final_lr: float = 1.0
    """The share of the rate that is left at the end."""
    gamma: float = 0.99
    lam: float = 0.95
    clip: float = 0.2
    epochs: int = 10
    minibatches: int = 32
    entropy: float = 0.0
    """The weight of the entropy bonus."""


class Ppo:
    """Improves an actor and a critic. Keep it as an attribute of a learner, and checkpoints hold it.

    `update` learns from whole episodes. A learner that makes its own batches calls `learn` on each, or `descend`
    if it adds to the actor's loss or trains a memory.
    """

    def __init__(
        self, actor: PpoActor, settings: PpoSettings, *, critic: nn.Module | None = None, memory: Iterable[Tensor] = ()
    ) -> None:
        """Move the networks to their device first. `memory` is more parameters, which train along with the actor."""
        self.actor, self.settings = actor, settings
        linear = _linear(actor.layers)
        device = linear[0].weight.device
        self.critic = critic or _network([*(layer.in_features for layer in linear), 1], 1.0).to(device)
        self._unit = torch.tensor([0.0, 0.0], device=device)  # the mean and std of the first batch's returns
        self._optimizers = [
            Adam([*actor.parameters(), *memory], settings.lr, final_share=settings.final_lr),
            Adam(self.critic.parameters(), settings.critic_lr or settings.lr, final_share=settings.final_lr),
        ]
        self._first = True

    def update(
        self,
        features: Tensor,
        choices: Tensor,
        rewards: Tensor,
        lengths: Tensor,
        finished: Tensor,
        progress: float = 0.0,
    ) -> dict[str, Tensor]:
        """Learn from episodes that the actor has just played. The first three lead with the axes (steps, episodes).

        `finished` is True where nothing follows an episode's last step. `progress` is the share of training done.
        """
        settings = self.settings
        steps = torch.arange(len(rewards), device=rewards.device)[:, None]
        running, used = steps < lengths, steps < lengths - (~finished).long()
        with torch.no_grad():
            values = torch.zeros_like(rewards)
            if self._first:
                plain = advantages(rewards, values, lengths, torch.ones_like(finished), settings.gamma, 1)[running]
                spread = plain.std(correction=0)
                self._unit, self._first = torch.stack([plain.mean(), spread.where(spread > 0, 1)]), False
            mean, std = self._unit
            values[running] = self.critic(features[running])[:, 0] * std + mean
            gains = advantages(rewards, values, lengths, finished, settings.gamma, settings.lam)[used]
            features, choices, targets = features[used], choices[used], (gains + values[used] - mean) / std
            if not len(gains):
                return {}
            gains, before = self.standardised(gains), self.actor.judge(features, choices)[0]
        self.decay(progress)
        return self.study(features, choices, before, gains, features, targets)

    def study(self, *samples: Tensor) -> dict[str, Tensor]:
        """Call `learn` on shuffled minibatches of its arguments, for each epoch. Return the last losses."""
        for _ in range(self.settings.epochs):
            for rows in torch.randperm(len(samples[0]), device=samples[0].device).chunk(self.settings.minibatches):
                losses = self.learn(*(x.index_select(0, rows) for x in samples))
        return losses

    @staticmethod
    def standardised(gains: Tensor) -> Tensor:
        return (gains - gains.mean()) / (gains.std(correction=0) + 1e-8)

    def decay(self, progress: float) -> None:
        for optimizer in self._optimizers:
            optimizer.decay(progress)

    def surrogate(self, before: Tensor, gains: Tensor) -> Callable[[Tensor], Tensor]:
        """The actor's loss as a function of the log densities of choices, which were `before` when they were drawn."""
        return partial(clipped_surrogate, before=before, gains=gains, clip=self.settings.clip)

    def learn(
        self, features: Tensor, choices: Tensor, before: Tensor, gains: Tensor, situations: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        """What `descend` does with the actor's output at `features` and the usual surrogate, but more quickly."""
        if type(self.actor) is not PpoActor:  # a subclass may compute anything
            return self.descend(self.actor(features), choices, self.surrogate(before, gains), situations, targets)
        return {"actor": self._improve(features, choices, before, gains), "critic": self._fit(situations, targets)}

    def descend(
        self,
        output: Tensor,
        choices: Tensor,
        surrogate: Callable[[Tensor], Tensor],
        situations: Tensor,
        targets: Tensor,
        penalty: Tensor | float = 0.0,
    ) -> dict[str, Tensor]:
        """One gradient step for the actor, which gave `output`, and one for the critic, which reads `situations`."""
        log_density, entropy = self.actor.judge_output(output, choices)
        loss = surrogate(log_density)
        if self.settings.entropy:
            loss = loss - self.settings.entropy * entropy
        loss = loss + penalty
        self._optimizers[0].descend(loss, MAX_GRADIENT_NORM)
        return {"actor": loss, "critic": self._fit(situations, targets)}

    @torch.inference_mode()
    def _improve(self, features: Tensor, choices: Tensor, before: Tensor, gains: Tensor) -> Tensor:
        """The actor's step, with its gradient in closed form."""
        actor, clip, bonus = self.actor, self.settings.clip, self.settings.entropy
        activations = actor.layers.activations(features)
        log_density, entropy = actor.judge_output(output := activations[-1], choices)
        ratio, shares = log_density.sub_(before).exp_(), gains / -len(gains)
        free = ratio * shares
        losses = ratio.clamp_(1 - clip, 1 + clip).mul_(shares).maximum(free)
        pulls = free.masked_fill_(free < losses, 0)[:, None]  # the loss's slope in each log density
        if actor.log_std is None:
            logs = output.log_softmax(1)
            chances = logs.exp()
            spread = bonus / len(gains) * (logs - (chances * logs).sum(1, keepdim=True))
            slope, own = (chances * (spread - pulls)).scatter_add_(1, choices[:, None], pulls), []
        else:
            noise = choices - output
            slope = (noise * (-2 * actor.log_std).exp_()).mul_(pulls)
            own = [noise.mul_(slope).sub_(pulls).sum(0).sub_(bonus)]
        self._optimizers[0].step([*own, *actor.layers.gradients(activations, slope)], MAX_GRADIENT_NORM)
        return losses.sum().sub_(entropy, alpha=bonus)

    def _fit(self, situations: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.critic, TanhNetwork):
            return self.critic.regress(self._optimizers[1], situations, targets, MAX_GRADIENT_NORM)
        loss = nn.functional.mse_loss(self.critic(situations)[:, 0], targets)
        self._optimizers[1].descend(loss, MAX_GRADIENT_NORM)
        return loss

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        return {"critic": self.critic.state_dict(), "optimizers": optimizers, "unit": self._unit, "first": self._first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.critic.load_state_dict(state["critic"])
        self._unit, self._first = state["unit"].to(self._unit.device), state["first"]
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
