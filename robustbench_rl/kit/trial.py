"""Trying a policy on made-up observations, before any episode is spent on it."""

import torch
from torch import Tensor

from robustbench_rl.errors import InputError
from robustbench_rl.kit.policy import Policy, StepContext
from robustbench_rl.kit.rng import Rng
from robustbench_rl.plugin import Task

BATCH = 16


def try_policy(policy: Policy, task: Task) -> Tensor:
    """Its output for one fixed batch. A policy that does not fit the task raises `InputError`."""
    rng = Rng(torch.Generator().manual_seed(0), torch.arange(BATCH), BATCH)
    observations = rng.uniform((BATCH, *task.input_shape), *task.observation_range or (-1, 1))
    context = StepContext(step=0, last_action=torch.zeros(BATCH, task.action_size), rng=rng)
    try:
        with torch.no_grad():
            output = policy.act(observations, context)
    except Exception as error:
        raise InputError(
            f"the policy fails on a batch of {task.env_id}'s observations, shaped {tuple(observations.shape)}, "
            f"so it may be for another environment: {error}"
        ) from error
    if output.shape != (BATCH, task.action_size):
        wanted = "a score for each action" if task.discrete else "its actions"
        raise InputError(
            f"for {BATCH} observations the policy returns shape {tuple(output.shape)}, "
            f"and {task.env_id} needs {wanted}, shaped {(BATCH, task.action_size)}"
        )
    return output
