"""An agent's own play, for a filter that has no dataset to learn from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import Response, State, StepContext, action_of
from robustbench_rl.sim.victim import Victim

LEVELS = (0.1, 0.25, 0.5, 0.8)
"""The chance of a random choice, or the std of the noise on a continuous action, in quarters of its range."""
UNBOUNDED_RANGE = 2.0


@dataclass(frozen=True)
class _Straying(Victim):
    level: float = 0.0

    def decide(self, stack: Tensor, memory: State, context: StepContext) -> tuple[Response, State]:
        response, memory = super().decide(stack, memory, context)
        output, rng = response.output, context.rng
        if self.task.choices:
            drawn = rng.uniform(output.shape)
            drawn = drawn if context.action_mask is None else drawn.where(context.action_mask, -1)
            output = drawn.where(rng.uniform((len(output), 1)) < self.level, output)
        else:
            space: Any = self.task.action_space
            low, high = output.new_tensor(space.low), output.new_tensor(space.high)
            std = self.level * (high - low).nan_to_num(posinf=UNBOUNDED_RANGE) / 4
            output = torch.addcmul(output, std, rng.normal(output.shape)).clamp(low, high)
        return replace(response, output=output, action=action_of(output, self.task)), memory


def shares(victim: Victim, steps: int) -> Iterator[tuple[Victim, int]]:
    """What `collect` takes. The victim's actions stray, to show what other actions do and how episodes fail."""
    for level in LEVELS:
        yield _Straying(victim.task, victim.policy, victim.filters, level), -(-steps // len(LEVELS))
