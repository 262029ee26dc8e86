"""PPO's policy. Inside it, observations are standardised and clipped, and continuous actions span −1 to 1."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit import (
    ActionRange,
    Ball,
    Policy,
    PpoActor,
    RecurrentPolicy,
    Scene,
    Standardizer,
    State,
    StepContext,
    TanhNetwork,
    interval_bounds,
)
from robustbench_rl.plugin import BuildContext, Task
from robustbench_rl_plugins.agents.ppo import PpoAgentConfig
from robustbench_rl_plugins.agents.ppo.memory import MEMORIES

LIMIT = 10.0  # in stds


class PpoPolicy(Policy):
    """Acts with the Gaussian's mean, or the likeliest discrete action."""

    reward_unit: Tensor
    dither = 0.0
    """The share of its exploring noise that it keeps on continuous actions."""

    def __init__(self, task: Task, config: PpoAgentConfig) -> None:
        super().__init__()
        (inputs,), hidden = task.input_shape, [config.hidden] * config.layers
        self._frame, self._actions = task.observation_space.shape[0], task.action_size
        self.standardize = Standardizer(inputs)
        self.range = None if task.discrete else ActionRange(task)
        self.memory = MEMORIES[config.memory](inputs, config.hidden)
        self.actor = PpoActor(
            inputs + self.memory.shown, task.action_size, discrete=task.discrete, hidden=hidden, std=config.std
        )
        self.critic = TanhNetwork.through([inputs + task.action_size, *hidden, 1])
        self.register_buffer("reward_unit", torch.ones(()))

    @property
    def obs_std(self) -> Tensor:
        return self.standardize.std[-self._frame :]

    def inputs(self, observation: Tensor) -> Tensor:
        return self.standardize(observation).clamp(-LIMIT, LIMIT)

    def features(self, x: Tensor, state: Tensor) -> Tensor:
        """What the actor reads of standardised inputs, and of the state that has taken them in."""
        return torch.cat([x, state[..., : self.memory.shown]], -1) if self.memory.shown else x

    def output(self, observation: Tensor, state: Tensor) -> Tensor:
        x = self.inputs(observation)
        return self.actor(self.features(x, self.memory(x, state)))

    def bounds(self, ball: Ball, relative_to: Tensor | None = None, *, state: Tensor) -> tuple[Tensor, Tensor]:
        radius = ball.radius[:, None] * ball.scale
        low, high = self.inputs(ball.center - radius), self.inputs(ball.center + radius)
        least, most = self.memory.bounds(low, high, state)
        return interval_bounds(self.actor.layers, self.features(low, least), self.features(high, most), relative_to)

    def scene(self, observation: Tensor, state: Tensor) -> Scene:
        policy, bounds = partial(self.output, state=state), partial(self.bounds, state=state)
        return Scene(observation=observation, policy=policy, bounds=bounds, obs_std=self.obs_std)

    def to_task(self, choice: Tensor) -> Tensor:
        return self.range.clip(self.range.to_task(choice)) if self.range else choice

    def step(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, Tensor]:
        x = self.inputs(observation)
        state = self.memory(x, x.new_zeros(len(x), self.memory.size) if state is None else state)
        features = self.features(x, state)
        if not context.explore:
            output = self.actor(features)
            if self.dither and self.actor.log_std is not None:
                output = output + self.dither * self.actor.log_std.exp() * context.rng.normal(output.shape)
            return self.to_task(output), state
        choice = self.actor.sample(features, context.rng)
        return self.to_task(choice) if self.range else F.one_hot(choice, self._actions).float(), state

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self.step(observation, None, context)[0]

    def with_action(self, x: Tensor, choice: Tensor) -> Tensor:
        """What the critic reads, from standardised inputs. It answers in the learner's units of reward."""
        return torch.cat([x, choice.clamp(-1, 1) if self.range else F.one_hot(choice, self._actions).float()], 1)

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        choice = self.range.to_unit(action) if self.range else action
        return self.reward_unit * self.critic(self.with_action(self.inputs(observation), choice))


class RecurrentPpoPolicy(PpoPolicy, RecurrentPolicy):
    """The same policy, for which the core carries the state from step to step."""


def build(context: BuildContext[PpoAgentConfig]) -> PpoPolicy:
    return (PpoPolicy if context.config.memory == "none" else RecurrentPpoPolicy)(context.task, context.config)
