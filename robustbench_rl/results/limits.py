"""The lowest and highest returns that a result's task allows. No interval is shown past them."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from robustbench_rl.estimates import Limits
from robustbench_rl.results.schema import Result

_KEYS = ("min_return", "max_return")


def limits(result: Result) -> Limits:
    """In raw returns. An older file has them only if it is a certificate, or if they are keys of its task."""
    config = result.configs.get("task")
    older = _unrecorded().get(result.task.partition(":")[0], {})
    for source in (vars(result.provenance), vars(result), config if isinstance(config, dict) else {}, older):
        low, high = (value if isinstance(value := source.get(key), int | float) else None for key in _KEYS)
        if low is not None or high is not None:
            return Limits(low, high).holding(result.returns or [])
    return Limits()


def score_limits(result: Result) -> Limits:
    """On the normalised scale, where the task has one."""
    raw = limits(result)
    if not result.provenance.references:
        return raw
    return Limits(*(None if end is None else result.normalized(end) for end in raw))


@cache
def _unrecorded() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("unrecorded_bounds.toml").read_text(encoding="utf-8"))
