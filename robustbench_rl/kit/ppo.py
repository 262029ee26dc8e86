"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantages (Schulman et al. 2016)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit.adam import Adam
from robustbench_rl.kit.networks import mlp
from robustbench_rl.kit.rng import Rng


def _linear(layers: nn.Sequential) -> list[nn.Linear]:
    return [layer for layer in layers if isinstance(layer, nn.Linear)]


def _network(sizes: Sequence[int], last_gain: float) -> nn.Sequential:
    layers = mlp(sizes, nn.Tanh)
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
        output = self(features)
        if self.log_std is None:
            uniform = rng.uniform(output.shape) if rng else torch.rand_like(output)
            return (output - (-uniform.log()).log()).argmax(-1)
        return output + self.log_std.exp() * (rng.normal(output.shape) if rng else torch.randn_like(output))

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


def advantages(rewards: Tensor, values: Tensor, lengths: Tensor, finished: Tensor, gamma: float, lam: float) -> Tensor:
    """For episodes in columns. One that is not `finished` ends on the value of its last step, whose advantage is 0."""
    steps = torch.arange(len(rewards), device=rewards.device)[:, None]
    values = values * (steps < lengths)
    following = torch.cat([values[1:], torch.zeros_like(values[:1])])
    errors = (rewards + gamma * following - values) * (steps < lengths - (~finished).long())
    found = [errors[-1]]
    for error in errors[:-1].flip(0):
        found.append(error.add(found[-1], alpha=gamma * lam))
    return torch.stack(found).flip(0)


@dataclass(frozen=True, kw_only=True)
class PpoSettings:
    lr: float = 3e-4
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
    """Improves an actor, with a critic of its own. Keep it as an attribute of a learner, and checkpoints hold it."""

    def __init__(self, actor: PpoActor, settings: PpoSettings) -> None:
        """Move the actor to its device first."""
        self.actor, self.settings = actor, settings
        linear = _linear(actor.layers)
        device = linear[0].weight.device
        self.critic = _network([*(layer.in_features for layer in linear), 1], 1.0).to(device)
        self._unit = torch.tensor([0.0, 0.0], device=device)  # the mean and std of the first batch's returns
        self._optimizers = [
            Adam(n.parameters(), settings.lr, final_share=settings.final_lr) for n in (actor, self.critic)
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
            gains = (gains - gains.mean()) / (gains.std(correction=0) + 1e-8)
            before = self.actor.judge(features, choices)[0]
        for optimizer in self._optimizers:
            optimizer.decay(progress)
        for _ in range(settings.epochs):
            for rows in torch.randperm(len(gains), device=gains.device).chunk(settings.minibatches):
                losses = self._descend(features[rows], choices[rows], before[rows], gains[rows], targets[rows])
        return losses

    def _descend(
        self, features: Tensor, choices: Tensor, before: Tensor, gains: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        clip = self.settings.clip
        now, entropy = self.actor.judge(features, choices)
        ratio = (now - before).exp()
        surrogate = torch.minimum(ratio * gains, ratio.clamp(1 - clip, 1 + clip) * gains).mean()
        losses = {
            "actor": -surrogate - self.settings.entropy * entropy,
            "critic": nn.functional.mse_loss(self.critic(features)[:, 0], targets),
        }
        for optimizer, loss in zip(self._optimizers, losses.values(), strict=True):
            optimizer.descend(loss, max_norm=1.0)
        return losses

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        return {"critic": self.critic.state_dict(), "optimizers": optimizers, "unit": self._unit, "first": self._first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.critic.load_state_dict(state["critic"])
        self._unit, self._first = state["unit"].to(self._unit.device), state["first"]
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
