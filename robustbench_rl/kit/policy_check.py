"""Trying a policy on made-up observations, before any episode is spent on it."""

from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.kit.policy import Policy, RecurrentPolicy, State, StepContext
from robustbench_rl.kit.repeats import Recording, Watch
from robustbench_rl.kit.rng import Rng
from robustbench_rl.plugin import Task

BATCH = 16
STEPS = 3


def try_policy(policy: Policy, task: Task) -> Tensor:
    """Its output for one fixed batch.

    This raises `InputError` if the policy does not fit the task, or shows hidden state or unseeded randomness.
    """
    rng = Rng(torch.Generator().manual_seed(0), torch.arange(BATCH), BATCH)
    observations = rng.uniform((BATCH, *task.input_shape), *task.observation_range or (-1, 1))
    zeros = torch.zeros(BATCH, task.action_size)
    context = StepContext(step=0, last_action=zeros, rng=rng, action_mask=zeros == 0 if task.masked else None)
    try:
        with torch.no_grad():
            output = policy.act(observations, context)
    except ComponentError as error:
        raise InputError(str(error)) from error
    except Exception as error:
        raise InputError(
            f"the policy fails on a batch of {task.env_id}'s observations, shaped {tuple(observations.shape)}, "
            f"so it may be for another environment: {error}"
        ) from error
    if output.shape != (BATCH, task.action_size):
        wanted = "a score for each action" if task.choices else "its actions"
        raise InputError(
            f"for {BATCH} observations the policy returns shape {tuple(output.shape)}, "
            f"and {task.env_id} needs {wanted}, shaped {(BATCH, task.action_size)}"
        )
    try:
        _require_repeatable(policy, task, context)
    except ComponentError as error:
        raise InputError(str(error)) from error
    return output


def _require_repeatable(policy: Policy, task: Task, context: StepContext) -> None:
    def respond(observation: Tensor, state: State, context: StepContext, watch: Watch) -> tuple[Tensor, State]:
        if isinstance(policy, RecurrentPolicy):
            output, state = policy.step(observation, state, context)
        else:
            output = policy.act(observation, context)
        watch(output)
        return output, state

    buffers = {name: value.clone() for name, value in policy.named_buffers()}
    recording, state = Recording(respond, [policy], task.observation_range), None
    with torch.no_grad(), torch.random.fork_rng([]):
        for step in range(STEPS):
            observations = context.rng.uniform((BATCH, *task.input_shape), *task.observation_range or (-1, 1))
            state = recording.record(observations, state, replace(context, step=step))[1]
        recording.check(repeats=0)  # a short look, since every cell's first shard is audited too
    for name, value in buffers.items():  # callers hash them, and one may count calls
        owner, _, attribute = name.rpartition(".")
        setattr(policy.get_submodule(owner), attribute, value)
