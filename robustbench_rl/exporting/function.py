"""A victim as a function of plain tensors, and its trace.

A row of the state holds the step count, the last action, and then each tensor of the victim's own state, flattened.
"""

import builtins
import math
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from robustbench_rl.errors import Unsupported
from robustbench_rl.exporting.noise import Draws, GlobalRng
from robustbench_rl.kit import State, StepContext, output_of
from robustbench_rl.kit.policy import map_rows, tensors_in
from robustbench_rl.sim.victim import Victim, VictimState

INPUTS, OUTPUTS = ("observation", "state", "action_mask"), ("action", "next_state")


@dataclass(frozen=True)
class Call:
    """All that a victim is given at one step."""

    observation: Tensor
    state: VictimState | None
    context: StepContext

    def answer(self, victim: Victim) -> tuple[Tensor, Tensor]:
        """The action as the environment takes it, and the next state in rows."""
        action, following = self.respond(victim)
        task, context = victim.task, self.context
        return _as_taken(victim, action), _rows(context.step + 1, output_of(action, task), following)

    def respond(self, victim: Victim) -> tuple[Tensor, VictimState]:
        context = replace(self.context, last_action=self.context.last_action.clone(), rng=GlobalRng())
        response, following = victim.respond(self.observation.clone(), map_rows(torch.clone, self.state), context)
        return response.action, following

    def inputs(self, width: int) -> list[Tensor]:
        """The same call, to a function whose state has this width."""
        context = self.context
        state = _rows(context.step, context.last_action, self.state)
        if self.state is None:
            state = state.new_zeros(len(state), width)
        if state.shape[1] != width:
            raise Unsupported(f"its state has another size at step {context.step}. Give it one size from the start")
        return [self.observation, state, *([] if context.action_mask is None else [context.action_mask])]


def _rows(step: int | Tensor, action: Tensor, state: State) -> Tensor:
    count = len(action)
    columns = [action.new_zeros(count, 1) + step, action, *tensors_in(state)]
    return torch.cat([each.reshape(count, math.prod(each.shape[1:])).float() for each in columns], 1)


def _as_taken(victim: Victim, action: Tensor) -> Tensor:
    task = victim.task
    space: Any = task.action_space
    if task.action_starts:
        action = victim.sent(action) + action.new_tensor(task.action_starts)
    if not task.choices:
        action = action.float()
        if task.clips_actions:
            action = action.clamp(action.new_tensor(space.low), action.new_tensor(space.high))
    return action.unflatten(1, task.action_shape) if task.action_shape else action


class _Function(nn.Module):
    """The victim's networks are not its submodules, so a trace holds only the weights that it uses."""

    def __init__(self, victim: Victim, example: VictimState) -> None:
        super().__init__()
        self.victim, self.example = victim, example
        self.widths = [1, victim.task.action_size, *(math.prod(each.shape[1:]) for each in tensors_in(example))]

    def forward(self, observation: Tensor, state: Tensor, action_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        with _free_batch(), Draws(pinned=False):
            count, last, *columns = state.split(self.widths, 1)
            step: Any = count.long()
            memory = map_rows(lambda x: columns.pop(0).reshape(len(state), *x.shape[1:]).to(x.dtype), self.example)
            first = step[:, 0] == 0
            context = StepContext(step=step, last_action=last, rng=GlobalRng(), first=first, action_mask=action_mask)
            return Call(observation, memory, context).answer(self.victim)


@contextmanager
def _free_batch() -> Iterator[None]:
    """Python's `len` returns an int, which would fix the batch size. torch.export replaces `max` and `min` likewise."""
    usual = builtins.len

    def length(value: Sized, /) -> int:
        return value.shape[0] if isinstance(value, Tensor) and value.ndim else usual(value)

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = usual


def trace(victim: Victim, first: Call) -> ExportedProgram:
    """From an episode's first call, with a batch of more than one. A trace sees shapes, and never values."""
    function, batch = _Function(victim, first.respond(victim)[1]), Dim("batch")
    inputs = tuple(first.inputs(sum(function.widths)))
    validates = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)  # which would read values
    try:
        return torch.export.export(function, inputs, dynamic_shapes=[{0: batch} for _ in inputs], strict=False)
    finally:
        torch.distributions.Distribution.set_default_validate_args(validates)
