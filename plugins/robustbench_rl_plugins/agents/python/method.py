"""Importing the user's factory, and telling when what it builds has changed."""

import hashlib
from pathlib import Path

import torch

from robustbench_rl.kit import FunctionPolicy, Policy, try_policy
from robustbench_rl.plugin import BuildContext, InputError, file_sha256
from robustbench_rl_plugins.agents.python import PythonConfig
from robustbench_rl_plugins.local_imports import module_of


def build(context: BuildContext[PythonConfig]) -> Policy:
    module, name = module_of(context.config.factory)
    if not callable(factory := getattr(module, name, None)):
        raise InputError(f"{module.__file__} has no function '{name}'")
    made = factory(context.task.observation_space, context.task.action_space)
    if not callable(made):
        raise InputError(f"{name} must return a module or a callable, not {type(made).__name__}")
    return made if isinstance(made, Policy) else FunctionPolicy(made)


def inspect(context: BuildContext[PythonConfig]) -> dict[str, str]:
    """A factory may load a checkpoint that no key names. So the policy's weights and answers are hashed too."""
    file = module_of(context.config.factory, afresh=True)[0].__file__
    policy = build(context).eval()
    built = hashlib.sha256(try_policy(policy, context.task).numpy().tobytes())
    for value in policy.state_dict().values():
        if isinstance(value, torch.Tensor):
            built.update(value.cpu().double().numpy().tobytes())
    source = {"factory": file_sha256(Path(file))} if file else {}
    return source | {"policy": built.hexdigest()}
