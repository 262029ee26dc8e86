"""Random and constant actions."""

from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import ActionRange, Policy, StepContext
from robustbench_rl.plugin import BuildContext, InputError
from robustbench_rl_plugins.agents.blind import ConstantConfig


class Random(Policy):
    def __init__(self, context: BuildContext[Any]) -> None:
        super().__init__()
        self.size = context.task.action_size
        self.range = None if context.task.choices else ActionRange(context.task)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        draws = context.rng.uniform((len(observation), self.size), -1, 1)
        return self.range.to_task(draws) if self.range else draws


class Constant(Policy):
    output: Tensor

    def __init__(self, context: BuildContext[ConstantConfig]) -> None:
        super().__init__()
        task, action = context.task, context.config.action
        parts = [(torch.arange(options) == action).float() for options in task.choices]
        output = torch.cat(parts) if parts else torch.full((task.action_size,), action)
        self.register_buffer("output", output)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self.output.repeat(len(observation), 1)


def inspect(context: BuildContext[ConstantConfig]) -> None:
    task, action = context.task, context.config.action
    space: Any = task.action_space
    if task.choices and action not in range(min(task.choices)):
        raise InputError(f"the actions of {task.env_id} are the whole numbers 0 to {min(task.choices) - 1}")
    if not task.choices and not space.low.max() <= action <= space.high.min():
        raise InputError(f"the actions of {task.env_id} lie between {space.low.max():g} and {space.high.min():g}")
