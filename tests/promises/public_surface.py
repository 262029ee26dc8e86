"""What the imported version offers its users, as JSON values, and how that falls short of an earlier description.

This reads public names only, apart from the command itself, so the same code describes every release.
"""

import ast
import dataclasses
import importlib
import inspect
import math
import pkgutil
from importlib.metadata import distribution
from typing import Literal, get_args, get_origin

import typer

from robustbench_rl import plugin
from robustbench_rl.cli import app

MODULES = ("", ".plugin", ".kit", ".testing", ".certification")
TASKS = (
    "cartpole-1",
    "cartpole-5",
    "freeway",
    "halfcheetah-expert",
    "highway",
    "hopper",
    "hopper-medium-replay",
    "walker2d-medium-replay",
)
REQUIRED = {"eps": 0.1, "sigma": 0.1}


def names():
    modules = [importlib.import_module(f"robustbench_rl{suffix}") for suffix in MODULES]
    return {
        module.__name__: {name: _described(getattr(module, name)) for name in module.__all__ if name != "__version__"}
        for module in modules
    }


def _described(value):
    if not inspect.isclass(value):
        return signature(value) if inspect.isfunction(value) else _plain(value)
    ours = [base for base in value.__mro__ if base.__module__.startswith("robustbench_rl")]
    found = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base), *_assigned(base))}
    members = {}
    for name in sorted(found - {"model_config"}):
        if name == "__call__" or not name.startswith("_"):
            member = getattr(value, name, None)
            members[name] = signature(member) if inspect.isroutine(member) and callable(member) else {}
    public = [base.__name__ for base in value.__mro__[1:] if base.__name__ in (*plugin.__all__, "RobustBenchError")]
    described = {"members": members, "bases": dict.fromkeys(public, True)}
    if hasattr(value, "model_fields"):
        return described | _fields(value)
    return described | (signature(value) if dataclasses.is_dataclass(value) or "__init__" in found else {})


def _assigned(base):
    """The attributes that a class's methods set on its instances."""
    nodes = [node for node in ast.walk(ast.parse(inspect.getsource(base))) if isinstance(node, ast.Attribute)]
    return [node.attr for node in nodes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"]


def _fields(model):
    fields = model.model_fields
    optional = {key: field for key, field in fields.items() if not field.is_required()}
    return {
        "defaults": {key: _plain(field.get_default(call_default_factory=True)) for key, field in optional.items()},
        "required": [key for key in fields if key not in optional],
        "choices": {key: found for key, field in fields.items() if (found := _choices(field.annotation))},
    }


def signature(function):
    """`positions` are those of the arguments that need no name, and `keywords` are those that may have one."""
    every = inspect.signature(function).parameters.values()
    public = [each for each in every if not each.name.startswith("_") and each.name != "self"]
    single = [each for each in public if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    described = {
        "positions": [each.name for each in public if each.kind <= each.VAR_POSITIONAL],
        "keywords": {
            each.name: True for each in public if each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL)
        },
        "defaults": {each.name: _plain(each.default) for each in single if each.default is not each.empty},
        "required": [each.name for each in single if each.default is each.empty],
    }
    if any(each.name.startswith("_") and each.default is each.empty for each in every):
        del described["required"]  # only the core can call it
    return described


def _plain(value):
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return repr(value) if isinstance(value, tuple | list | dict) else getattr(value, "__name__", type(value).__name__)


def commands():
    group = typer.main.get_command(app)
    return {name: _command(each) for name, each in {"": group, **group.commands}.items()}


def _command(command):
    def described(each):
        switch = getattr(each, "is_flag", False)
        default = None if each.default is None else str(each.default)
        return {"default": default, "switch": switch, "repeats": each.multiple or each.nargs == -1}

    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = {flag: each for each in command.params if each not in arguments for flag in each.opts + each.secondary_opts}
    inputs = {f"argument {place}": each for place, each in enumerate(arguments, 1)} | flags
    return {
        "inputs": {name: described(each) for name, each in inputs.items()},
        "required": [name for name, each in inputs.items() if each.required],
    }


def _bundled():
    modules = [entry.load() for entry in distribution("robustbench-rl").entry_points.select(group="robustbench_rl")]
    hooks = [f"register_{kind}" for kind in ("tasks", "agents", "defenses", "attacks")]
    found = [each for module in modules for hook in hooks for each in getattr(module, hook, list)()]
    return dict(sorted((f"{each.kind} {each.name}", each) for each in found))


def components():
    return {name: _component(each) for name, each in _bundled().items()}


def _component(component):
    fields = component.config.model_fields
    return {
        "revision": component.revision,
        "usual": {name: usual for name in ("agent", "task") if (usual := getattr(component, f"usual_{name}", None))},
        "test-time": {key: plugin.TEST_TIME in field.metadata for key, field in fields.items()},
        **_fields(component.config),
    }


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return dict.fromkeys(map(str, get_args(annotation)), True)
    return {choice: True for member in get_args(annotation) for choice in _choices(member)}


def tasks():
    """Some tasks' own defaults, and on each the value of every key of every component, under both released presets."""
    bundled, found = _bundled(), {}
    for name in TASKS:
        factory, config = bundled[f"task {name}"].factory, bundled[f"task {name}"].config
        task = (pkgutil.resolve_name(factory) if isinstance(factory, str) else factory)(config())
        own = ("env_id", "horizon", "frames", "episodes", "certificate_episodes", "shard_size", "standard_attacks")
        found[name] = {"task": {key: _plain(getattr(task, key)) for key in own}}
        for label, component in bundled.items():
            fields = component.config.model_fields
            required = [key for key, field in fields.items() if field.is_required()]
            if component.kind == "task" or not fields or not REQUIRED.keys() >= {*required}:
                continue
            for preset in [{}, {"preset": "paper"}] if "preset" in fields else [{}]:
                given = {key: REQUIRED[key] for key in required} | preset
                config = component.config.model_validate(component.config.defaults(task, given) | given)
                found[name][label + ":preset=paper" * bool(preset)] = config.model_dump(mode="json")
    return found


def keys(value):
    """The keys of a JSON value at every depth. The items of a list count as one."""
    items = value if isinstance(value, list) else [value]
    objects = [each for each in items if isinstance(each, dict)]
    flat = {key: [] for each in objects for key in each}
    for each in objects:
        for key, inner in each.items():
            flat[key] += inner if isinstance(inner, list) else [inner]
    return {key: keys(inner) for key, inner in flat.items()}


def broken(then, now, where="", rounding=0):
    """Each way in which `now` breaks a promise of `then`.

    Anything may gain keys. `positions` may grow at its end, and `required` may shrink. A float may move by the
    share `rounding`.
    """
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            place = f"{where}/{key}"
            yield from broken(value, now[key], place, rounding) if key in now else [f"{place} is gone"]
        return
    if isinstance(then, list) and where.endswith("/positions"):
        kept = now[: len(then)] == then
    elif isinstance(then, list) and where.endswith("/required"):
        kept = {*now} <= {*then}
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        kept = not any(any(broken(*pair, rounding=rounding)) for pair in zip(then, now, strict=True))
    elif isinstance(then, float) and isinstance(now, float):
        kept = math.isclose(then, now, rel_tol=rounding)
    else:
        kept = now == then
    if not kept:
        yield f"{where} was {then!r}, and is {now!r}"
