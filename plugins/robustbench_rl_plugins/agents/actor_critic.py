"""The networks of the continuous agents. Inside them, observations are standardised and actions lie in [−1, 1]."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import ActionRange, Policy, Standardizer, StepContext, mlp
from robustbench_rl.plugin import BuildContext, Task


class EnsembleLinear(nn.Module):
    """Several linear layers in one batched product, initialised as `nn.Linear` is."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


RELU = partial(nn.ReLU, inplace=True)


class Critics(nn.Module):
    def __init__(
        self, inputs: int, hidden: list[int], members: int = 2, activation: Callable[[], nn.Module] = RELU
    ) -> None:
        super().__init__()
        self.members = members
        self.layers = mlp([inputs, *hidden, 1], activation, partial(EnsembleLinear, members))

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Values of shape (members, batch)."""
        return self.layers(torch.cat([state, action], 1).expand(self.members, -1, -1)).squeeze(2)

    def first(self, state: Tensor, action: Tensor) -> Tensor:
        """Q₁ alone."""
        x = torch.cat([state, action], 1)
        for layer in self.layers:
            x = torch.addmm(layer.bias[0], x, layer.weight[0]) if isinstance(layer, EnsembleLinear) else layer(x)
        return x[:, 0]


def cautious(values: Tensor, pessimism: float) -> Tensor:
    """The critics' mean at 0, their minimum at 1, and lower still beyond."""
    return values.mean(0).lerp(values.amin(0), pessimism)


class TanhGaussian(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], actions: int, min_log_std: float = -20) -> None:
        super().__init__()
        self.min_log_std = min_log_std
        self.layers = mlp([inputs, *hidden, 2 * actions], RELU)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log std before the tanh."""
        mean, log_std = self.layers(state).chunk(2, -1)
        return mean, log_std.clamp(self.min_log_std, 2)

    def sample(self, state: Tensor, *copies: int) -> tuple[Tensor, Tensor]:
        """Reparameterised actions and their log densities, with `copies` as leading axes."""
        mean, log_std = self(state)
        noise = torch.randn((*copies, *mean.shape), device=mean.device)
        u = mean + log_std.exp() * noise
        # log(1 − tanh²u) = 2(log 2 − u − softplus(−2u)), which does not overflow.
        terms = 2 * (u + F.softplus(-2 * u)) - 0.5 * noise.square() - log_std
        return u.tanh(), terms.sum(-1) - mean.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))


class Continuous(Policy):
    """A subclass gives `choose`, and may have `critics`. Those are the target critics, which MinQ reads."""

    critics: Critics

    def __init__(self, task: Task) -> None:
        super().__init__()
        (self.states,), self.actions = task.input_shape, task.action_size
        self.standardize = Standardizer(self.states)
        self.range = ActionRange(task)
        self._frame = task.observation_space.shape[0]

    @property
    def obs_std(self) -> Tensor:
        return self.standardize.std[-self._frame :]

    def choose(self, state: Tensor, context: StepContext) -> Tensor:
        raise NotImplementedError

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self.range.to_task(self.choose(self.standardize(observation), context))

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(self.standardize(observation), self.range.to_unit(action)).T


class Deterministic(Continuous):
    def __init__(self, context: BuildContext[Any], *, critics: bool = True) -> None:
        super().__init__(context.task)
        hidden = [context.config.hidden] * context.config.layers
        self.actor = mlp([self.states, *hidden, self.actions], RELU).append(nn.Tanh())
        if critics:
            self.critics = Critics(self.states + self.actions, hidden)

    def choose(self, state: Tensor, context: StepContext) -> Tensor:
        return self.actor(state)


class ActorCritic(Continuous):
    """Acts with tanh μ(s)."""

    def __init__(self, context: BuildContext[Any], critics: int = 2, min_log_std: float = -20) -> None:
        super().__init__(context.task)
        hidden = [context.config.hidden] * context.config.layers
        self.actor = TanhGaussian(self.states, hidden, self.actions, min_log_std)
        self.critics = Critics(self.states + self.actions, hidden, critics)

    def choose(self, state: Tensor, context: StepContext) -> Tensor:
        if not context.explore:
            return self.actor.layers(state)[:, : self.actions].tanh()
        mean, log_std = self.actor(state)
        return (mean + log_std.exp() * context.rng.normal(mean.shape)).tanh()


def best_candidate(
    propose: Callable[[Tensor, Tensor], Tensor], rate: Callable[[Tensor, Tensor], Tensor], state: Tensor, noise: Tensor
) -> Tensor:
    """Each state's own best action, of those that `propose` makes from noise of shape (batch, candidates, ...).

    The choice has no gradient, so gradients are recorded for the winner alone.
    """
    with torch.no_grad():
        states = state.repeat_interleave(noise.shape[1], 0)
        actions = propose(states, noise.flatten(0, 1))
        best = torch.arange(len(state), device=state.device), rate(states, actions).view(noise.shape[:2]).argmax(1)
    return propose(state, noise[best]) if state.requires_grad else actions.unflatten(0, noise.shape[:2])[best]
