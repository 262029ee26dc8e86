"""A learned model of a task: what follows from an observation and an action."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit.networks import mlp
from robustbench_rl.plugin import Task

STARTS = 256
FARTHEST = 10.0  # in stds: beyond this the network sees no change, so that no input can make it overflow
LOG_VARIANCES = (-14.0, 2.0)  # of a step, in units of the data's steps
ENDING_UNITS = 32


class Prediction(NamedTuple):
    observation: Tensor
    """The mean of the next one."""
    variance: Tensor
    """Of each of its dimensions."""
    reward: Tensor


class WorldModel(nn.Module):
    """A network, and all that is needed to play episodes in it with neither simulator nor dataset.

    `WorldFit` trains it. Each statistic has a value for each dimension of a frame, unless it says otherwise.
    """

    starts: Tensor
    """A sample of episodes' first observations, one to a row."""
    low: Tensor
    high: Tensor
    """With `low`, the range of the data's observations."""
    mean: Tensor
    std: Tensor
    """Of the data's observations."""
    step_std: Tensor
    """Of their changes in one step."""
    repeats: Tensor
    """The share of steps in which a value inside that range stays exactly as it was."""
    transitions: Tensor
    """One number: how many the data had."""
    error: Tensor
    """The root mean square error of one step, on held-out episodes."""
    reward_error: Tensor
    """One number: the same for the reward."""
    surprise: Tensor
    """A matrix: the covariance of those errors, each divided by its predicted std."""

    step_mean: Tensor
    reward_mean: Tensor
    reward_std: Tensor
    action_mean: Tensor
    action_std: Tensor
    action_bounds: Tensor
    ending_level: Tensor

    def __init__(self, task: Task, hidden: int) -> None:
        super().__init__()
        (size,), actions = task.observation_space.shape, task.action_size
        self.network = mlp([size + actions, hidden, hidden, hidden, 2 * (size + 1)], nn.SiLU)
        self.linear = nn.Linear(size + actions, size + 1)
        self.ending = mlp([size, ENDING_UNITS, ENDING_UNITS, 1], nn.SiLU)
        self.rule = task.terminates
        for names, value in {
            "starts": torch.zeros(STARTS, size),
            "low high mean step_mean repeats error": torch.zeros(size),
            "std step_std": torch.ones(size),
            "transitions": torch.tensor(0),
            "reward_mean reward_error": torch.tensor(0.0),
            "reward_std": torch.tensor(1.0),
            "surprise": torch.eye(size),
            "action_mean": torch.zeros(actions),
            "action_std": torch.ones(actions),
            "ending_level": torch.tensor(torch.finfo().max),
        }.items():
            for name in names.split():
                self.register_buffer(name, value.clone())
        space: Any = task.action_space
        bounds = ([0] * actions, [1] * actions) if task.choices else (space.low.tolist(), space.high.tolist())
        self.register_buffer("action_bounds", torch.tensor(bounds, dtype=torch.float32), persistent=False)

    def forward(self, observation: Tensor, action: Tensor) -> Prediction:
        """Both have the same leading axes. A discrete action is one-hot, as in `StepContext.last_action`."""
        mean, log_variance = self.standardized(self.inputs(observation, action))
        return Prediction(
            observation=torch.addcmul(observation + self.step_mean, mean[..., :-1], self.step_std),
            variance=log_variance[..., :-1].exp() * self.step_std.square(),
            reward=self.reward_mean + self.reward_std * mean[..., -1],
        )

    def expected(self, observation: Tensor, action: Tensor) -> Tensor:
        """Only the mean of the next observation, which is quicker."""
        units = inputs = self.inputs(observation, action)
        last: Any
        *hidden, last = self.network
        for layer in hidden:
            units = layer(units)
        size, parts = observation.shape[-1], ((units, last), (inputs, self.linear))
        deep, linear = (F.linear(x, layer.weight[:size], layer.bias[:size]) for x, layer in parts)
        return torch.addcmul(observation + self.step_mean, deep + linear, self.step_std)

    def terminates(self, observation: Tensor) -> Tensor:
        """True where an episode ends on reaching this observation: by the task's rule, or else as was learned."""
        if self.rule:
            return self.rule(observation)
        return self.ending(self.scaled(observation))[..., 0] > self.ending_level

    def scaled(self, observation: Tensor) -> Tensor:
        return ((observation - self.mean) / self.std).clamp(-FARTHEST, FARTHEST)

    def inputs(self, observation: Tensor, action: Tensor) -> Tensor:
        action = action.clamp(self.action_bounds[0], self.action_bounds[1])
        return torch.cat([self.scaled(observation), (action - self.action_mean) / self.action_std], -1)

    def standardized(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of the step, with the reward as its last dimension, in the data's stds."""
        mean, raw = self.network(inputs).chunk(2, -1)
        least, most = LOG_VARIANCES
        return mean + self.linear(inputs), least + F.softplus(most - least - F.softplus(most + 3 - raw))
