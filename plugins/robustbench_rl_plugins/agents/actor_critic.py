"""The networks that SAC and CQL share. Inside them, observations are standardised and actions lie in [−1, 1]."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import ActionRange, Policy, Standardizer, StepContext, mlp
from robustbench_rl.plugin import Task


class EnsembleLinear(nn.Module):
    """Several linear layers in one batched product, initialised as `nn.Linear` is."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Critics(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], members: int = 2) -> None:
        super().__init__()
        self.members = members
        self.layers = mlp([inputs, *hidden, 1], partial(nn.ReLU, inplace=True), partial(EnsembleLinear, members))

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Values of shape (members, batch)."""
        return self.layers(torch.cat([state, action], 1).expand(self.members, -1, -1)).squeeze(2)


def cautious(values: Tensor, pessimism: float) -> Tensor:
    """The critics' mean at 0, their minimum at 1, and lower still beyond."""
    return values.mean(0).lerp(values.amin(0), pessimism)


class TanhGaussian(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], actions: int) -> None:
        super().__init__()
        self.layers = mlp([inputs, *hidden, 2 * actions], partial(nn.ReLU, inplace=True))

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log std before the tanh."""
        mean, log_std = self.layers(state).chunk(2, -1)
        return mean, log_std.clamp(-20, 2)

    def sample(self, state: Tensor, *copies: int) -> tuple[Tensor, Tensor]:
        """Reparameterised actions and their log densities, with `copies` as leading axes."""
        mean, log_std = self(state)
        noise = torch.randn((*copies, *mean.shape), device=mean.device)
        u = mean + log_std.exp() * noise
        # log(1 − tanh²u) = 2(log 2 − u − softplus(−2u)), which does not overflow.
        terms = 2 * (u + F.softplus(-2 * u)) - 0.5 * noise.square() - log_std
        return u.tanh(), terms.sum(-1) - mean.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))


class ActorCritic(Policy):
    """Acts with tanh μ(s). The critics kept here are the target critics, which MinQ reads."""

    def __init__(self, task: Task, hidden: int, layers: int) -> None:
        super().__init__()
        (inputs,), sizes = task.input_shape, [hidden] * layers
        self.standardize = Standardizer(inputs)
        self.range = ActionRange(task)
        self.actor = TanhGaussian(inputs, sizes, task.action_size)
        self.critics = Critics(inputs + task.action_size, sizes)
        self._frame = task.observation_space.shape[0]

    @property
    def obs_std(self) -> Tensor:
        return self.standardize.std[-self._frame :]

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        mean, log_std = self.actor(self.standardize(observation))
        if context.explore:
            mean = mean + log_std.exp() * context.rng.normal(mean.shape)
        return self.range.to_task(mean.tanh())

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(self.standardize(observation), self.range.to_unit(action)).T
