"""Importing the user's factory, and telling when what it builds has changed."""

import hashlib
from pathlib import Path

import torch

from robustbench_rl.kit import FunctionPolicy, Policy, has_critic, try_policy
from robustbench_rl.plugin import BuildContext, InputError, InspectContext, file_sha256
from robustbench_rl_plugins.agents.python import PythonConfig
from robustbench_rl_plugins.agents.sb3.live import is_sb3, live_policy
from robustbench_rl_plugins.agents.sb3.policy import Sb3Policy
from robustbench_rl_plugins.local_imports import module_of


def build(context: BuildContext[PythonConfig]) -> Policy:
    module, name = module_of(context.config.factory)
    if not callable(factory := getattr(module, name, None)):
        raise InputError(f"{module.__file__} has no function '{name}'")
    made = factory(context.task.observation_space, context.task.action_space)
    if is_sb3(made):
        return live_policy(made, context.task)
    if not callable(made):
        raise InputError(f"{name} must return a module or a callable, not {type(made).__name__}")
    return made if isinstance(made, Policy) else FunctionPolicy(made, context.task)


def _report(policy: Policy, context: InspectContext[PythonConfig]) -> None:
    if isinstance(policy, Sb3Policy):
        policy.report(context)
    elif has_critic(policy):
        context.offer("critic")


def inspect(context: InspectContext[PythonConfig]) -> dict[str, str]:
    """A factory may load a checkpoint that no key names. So the policy's weights and answers are hashed too."""
    file = module_of(context.config.factory, afresh=True)[0].__file__
    policy = build(context).cpu().eval()
    _report(policy, context)
    built = hashlib.sha256(try_policy(policy, context.task).numpy().tobytes())
    for value in policy.state_dict().values():
        if isinstance(value, torch.Tensor):
            built.update(value.cpu().double().numpy().tobytes())
    source = {"factory": file_sha256(Path(file))} if file else {}
    return source | {"policy": built.hexdigest()}
