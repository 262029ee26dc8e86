"""A task from a Minari dataset.

A dataset's metadata names code to import, so it is not trusted: only a registered id and plain options are read.
"""

import json
from typing import Any

from robustbench_rl.plugin import InputError, References, Task, file_sha256
from robustbench_rl_plugins.tasks import minari_data
from robustbench_rl_plugins.tasks.outside import MinariConfig, gym


def build(config: MinariConfig) -> Task:
    dataset, metadata = minari_data.stored(config.id), minari_data.metadata(config.id)
    low: Any
    high: Any
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    known = low is not None and high is not None and high > low
    env_id, options = (config.env, {}) if config.env else _environment(config.id, metadata)
    return gym.from_id(
        env_id,
        config,
        options,
        dataset=dataset,
        hashes={"metadata": file_sha256(minari_data.folder(config.id) / "data/metadata.json")},
        references=References(low=low, high=high, source="the dataset's references") if known else None,
    )


def _environment(dataset_id: str, metadata: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    if not spec.get("id") or ":" in spec["id"] or spec.get("additional_wrappers"):
        raise InputError(f"{dataset_id} does not name a plain, registered environment. Name one with env=ID")
    options = {key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"}
    return spec["id"], options | {"max_episode_steps": spec.get("max_episode_steps")}
