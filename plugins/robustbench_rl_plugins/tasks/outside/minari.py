"""A task from a Minari dataset.

A dataset's metadata names code to import, so it is not trusted: only a registered id and plain options are read.
"""

import hashlib
import json
import re
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from robustbench_rl.plugin import InputError, References, Task, file_sha256
from robustbench_rl_plugins.tasks import minari_data
from robustbench_rl_plugins.tasks.outside import MinariConfig, gym
from robustbench_rl_plugins.tasks.outside.options import read, texts

LIMIT = "max_episode_steps"
DATA_FILES = ("xml", "json", "yaml", "yml", "csv", "txt", "urdf")


def build(config: MinariConfig) -> Task:
    minari_data.stored(config.id)  # this refuses a bad id
    metadata = minari_data.metadata(config.id)
    low: Any
    high: Any
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    known = low is not None and high is not None and high > low
    recorded = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    own_id = str(recorded.get("id") or "")
    options = {key: value for key, value in (recorded.get("kwargs") or {}).items() if key != "render_mode"}
    options[LIMIT] = recorded.get(LIMIT)
    hashes = {"metadata": file_sha256(minari_data.folder(config.id) / "data/metadata.json")}
    warnings = gym.walker_warnings(config.id, config.env or "") if re.fullmatch("Walker2d-v[0-4]", own_id) else ()
    if config.env:
        options, left = _carried_over(options, own_id, gym.registered(config.env))
        if config.horizon:
            options.pop(LIMIT, None)
        if options:  # so that no score from the environment without them is reused
            hashes["options"] = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()
        if left and not config.options:
            warnings += (
                f"{config.id} was recorded on {own_id} with its own {', '.join(left)}, which {config.env} is not "
                "given. If it takes the same options, give them with options=",
            )
    elif not own_id or ":" in own_id or recorded.get("additional_wrappers"):
        raise InputError(
            f"{config.id} does not name a plain, registered environment. Name one with env=ID or, to rebuild its "
            f"wrappers, use --task python:factory=FILE:FUNCTION,dataset={config.id}"
        )
    _refuse_named_code(options, config, gym.registered(config.env or own_id))
    task, _ = gym.from_id(
        config.env or own_id,
        config,
        options,
        hashes=hashes,
        warnings=warnings,
        references=References(low=low, high=high, source="the dataset's references") if known else None,
    )
    return replace(task, dataset=minari_data.stored(config.id, layout=task.observation_layout))


def _refuse_named_code(recorded: dict[str, Any], config: MinariConfig, spec: EnvSpec) -> None:
    """An environment may import what an option names, as highway-env does. Only the user may give such an option."""
    given, usual = read(config.options), {*texts(spec.kwargs)}
    for key in recorded.keys() - given.keys():
        for text in (text for text in texts(recorded[key]) if text not in usual and _may_name_code(text)):
            typed = repr({key: recorded[key]}).replace('"', '""')
            raise InputError(
                f"the metadata of {config.id} gives its environment '{text[:200]}', which may name code to import. "
                f'Read that code. If you trust it, give the option yourself: options="{typed[:2000]}"'
            )


def _may_name_code(text: str) -> bool:
    """A dotted name that is not a data file's, or the name of a module here. Looking imports nothing."""
    first, *rest = re.split("[.:]", text.strip())
    if not first.isidentifier():
        return text.lower().endswith((".py", ".pkl", ".pickle"))
    here = first in sys.modules or Path(first).exists() or Path(f"{first}.py").exists() or find_spec(first)
    return bool(here and first not in sys.stdlib_module_names) or (bool(rest) and rest[-1].lower() not in DATA_FILES)


def _carried_over(options: dict[str, Any], own_id: str, spec: EnvSpec) -> tuple[dict[str, Any], list[str]]:
    """What the dataset changes in the environment that replaces its own, and the names of the options that are left.

    The time limit always carries over. The rest do to any version of the same environment.
    """
    usual = spec.kwargs | (gymnasium.registry[own_id].kwargs if own_id in gymnasium.registry else {})
    usual[LIMIT] = spec.max_episode_steps
    changed = {
        key: value
        for key, value in options.items()
        if not (key in usual and json.dumps(usual[key], default=repr) == json.dumps(value))
        if (key, value) != (LIMIT, None)
    }
    same = re.sub(r"-v\d+$", "", own_id) == re.sub(r"-v\d+$", "", spec.id)
    kept = {key: value for key, value in changed.items() if same or key == LIMIT}
    return kept, sorted(changed.keys() - kept.keys())
