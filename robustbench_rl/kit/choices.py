"""Between a policy's scores and the actions that they stand for, where actions are choices."""

import torch
from torch import Tensor
from torch.nn import functional

from robustbench_rl.errors import ComponentError
from robustbench_rl.plugin import Task


def by_part(scores: Tensor, task: Task) -> Tensor:
    """With a row for each part of an action, before the last axis. Short rows end in minus infinity."""
    widest, parts = max(task.choices), scores.split([*task.choices], -1)
    return torch.stack([functional.pad(each, (0, widest - each.shape[-1]), value=-torch.inf) for each in parts], -2)


def action_of(output: Tensor, task: Task) -> Tensor:
    """The action that a policy's output stands for: itself, an index, or an index for each part."""
    if not task.choices:
        return output
    return (output if task.discrete else by_part(output, task)).argmax(-1)


def output_of(action: Tensor, task: Task) -> Tensor:
    """An output that stands for these actions. What was chosen scores 1, and the rest 0."""
    if not task.choices:
        return action.float()
    if task.discrete:
        return functional.one_hot(action, task.action_size).float()
    return torch.cat([*map(functional.one_hot, action.unbind(-1), task.choices)], -1).float()


def require_allowed(chosen: Tensor, mask: Tensor | None) -> None:
    """For a policy that chose without the mask, and whose choice no other may replace. `chosen` is one-hot."""
    if mask is not None and not torch.compiler.is_exporting() and (chosen.bool() & ~mask).any():
        raise ComponentError(
            "the policy chose an action that the environment masks. To let it, as a loop with no masks would, give "
            "the task masks=false. A function can return scores instead, or take a parameter named action_masks"
        )


def bit_scores(logits: Tensor) -> Tensor:
    """The output for MultiBinary actions, from one logit for each bit. A bit is on where its logit is above 0."""
    return torch.stack([torch.zeros_like(logits), logits], -1).flatten(-2)
