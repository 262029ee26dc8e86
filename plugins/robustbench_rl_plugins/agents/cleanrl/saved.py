"""CleanRL's files, which hold state dicts, at times the observations' statistics, and nothing about their task."""

import io
import re
from pathlib import Path
from typing import Any

import torch

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import (
    SAVE_STATISTICS,
    StateDict,
    damaged,
    is_state_dict,
    load_tensors,
    read_bytes,
)
from robustbench_rl_plugins.agents.normalizer import Normalizer
from robustbench_rl_plugins.agents.sb3 import inert
from robustbench_rl_plugins.agents.sb3.normalize import Statistics

CLIP, EPSILON = 10, 1e-8  # as in PPO's script
STATISTICS = re.compile(r"obs\w*(rms|norm|mean|stat)|norm\w*obs|^(mean|rms|normali[sz]er)$")
"""The keys under which people save them beside the weights."""


class Saved:
    """The actor and any critics, from one state dict, or a tuple or a dict of them."""

    def __init__(self, path: Path) -> None:
        self.path, saved = path, _load(read_bytes(path))
        self.statistics: dict[str, Any] = {}
        if isinstance(saved, dict) and not is_state_dict(saved):
            self.statistics = {key: value for key, value in saved.items() if STATISTICS.search(str(key))}
            saved = [value for key, value in saved.items() if "target" not in str(key) and key not in self.statistics]
        elif isinstance(saved, list | tuple):
            self.statistics = {f"item {i}": each for i, each in enumerate(saved) if "mean" in _fields(each)}
        parts = saved if isinstance(saved, list | tuple) else [saved]
        found = [StateDict(path, each) for each in parts if is_state_dict(each) and "mean" not in each]
        actors = [each for each in found if not each.has("fc3")]
        if not actors:
            raise damaged(
                path,
                "not a whole file of an actor's tensors. Nothing was run. Give the file that a PyTorch script wrote "
                "under --save-model, or save one with torch.save(actor.state_dict(), FILE)",
            )
        self.actor, self.critics = actors[0], [each for each in found if each.has("fc3")]

    def normalizer(self, given: object, task: Task, *, needed: bool) -> Normalizer | None:
        """With the statistics that the user gave, or else the file's own."""
        if given:
            return Normalizer.read(given, task, CLIP)
        remedy = f"Save them with {SAVE_STATISTICS}, and pass normalize=stats.npz. For raw ones, pass normalize=none"
        if self.statistics:
            try:
                (only,) = self.statistics.values()
                mean, variance = (_array(_fields(only)[name]) for name in ("mean", "var"))
            except Exception:
                raise InputError(
                    f"{self.path} holds {', '.join(self.statistics)}, so it may need normalised observations, but "
                    f"that is not one mean and var. {remedy}"
                ) from None
            return Normalizer(Statistics.of(self.path, mean, variance, EPSILON, CLIP), task)
        if needed:
            raise InputError(
                f"{self.path} is from CleanRL's continuous PPO, which trains on normalised observations and does not "
                f"save their statistics, so it would score wrongly without them. {remedy}"
            )
        return None


def _load(content: bytes) -> Any:
    """Whatever the file names besides tensors, such as NumPy's arrays, becomes an inert record and is not imported."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
    except Exception:  # it is damaged, or in the format from before torch 1.6
        names = []
    with torch.serialization.safe_globals([(type("Inert", (inert.Inert,), {}), name) for name in names]):
        return load_tensors(content)


def _fields(value: Any) -> dict[Any, Any]:
    """Those of a dict, or of an object such as a RunningMeanStd."""
    fields = value.state if isinstance(value, inert.Inert) else value
    return fields if isinstance(fields, dict) else {}


def _array(value: Any) -> inert.Array:
    return inert.array(value) if isinstance(value, inert.Inert) else torch.as_tensor(value, dtype=torch.float64).numpy()
