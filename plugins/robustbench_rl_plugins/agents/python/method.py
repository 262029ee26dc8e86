"""Importing the user's factory, and telling when what it builds has changed."""

import hashlib
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import torch

from robustbench_rl.kit import FunctionPolicy, Policy, try_policy
from robustbench_rl.plugin import BuildContext, InputError, file_sha256
from robustbench_rl_plugins.agents.python import PythonConfig
from robustbench_rl_plugins.local_imports import import_module


def build(context: BuildContext[PythonConfig]) -> Policy:
    module, name = _source(context.config.factory)
    if not callable(factory := getattr(module, name, None)):
        raise InputError(f"{module.__file__} has no function '{name}'")
    made = factory(context.task.observation_space, context.task.action_space)
    if not callable(made):
        raise InputError(f"{name} must return a module or a callable, not {type(made).__name__}")
    return made if isinstance(made, Policy) else FunctionPolicy(made)


def inspect(context: BuildContext[PythonConfig]) -> dict[str, str]:
    """A factory may load a checkpoint that no key names. So the policy's weights and answers are hashed too."""
    policy = build(context).eval()
    built = hashlib.sha256(try_policy(policy, context.task).numpy().tobytes())
    for value in policy.state_dict().values():
        if isinstance(value, torch.Tensor):
            built.update(value.cpu().double().numpy().tobytes())
    file = _source(context.config.factory)[0].__file__
    source = {"factory": file_sha256(Path(file))} if file else {}
    return source | {"policy": built.hexdigest()}


def _source(factory: str) -> tuple[ModuleType, str]:
    place, _, name = factory.rpartition(":")
    if not (place and name.isidentifier()):
        raise InputError(f"factory must be module:function or file.py:function, not '{factory}'")
    if not place.lower().endswith(".py"):
        return import_module(place), name
    path = Path(place).expanduser().resolve()
    return _run_file(path, file_sha256(path)), name


@cache
def _run_file(path: Path, content_hash: str) -> ModuleType:
    """Once for each version of the file. As for a script, the modules beside it can be imported."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec = spec_from_file_location(f"{path.stem}_{content_hash[:8]}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Compiled here, because cached bytecode misses an edit that is made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
