"""The statistics of the wrapper that a policy was trained behind, as a layer in front of it."""

import math
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.sb3.normalize import Statistics, read_statistics
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE


class Normalizer(nn.Module):
    """Standardises a stack of frames in double precision, and clips it."""

    mean: Tensor
    std: Tensor

    def __init__(self, statistics: Statistics, task: Task) -> None:
        super().__init__()
        if task.normalizes:
            raise InputError(
                f"{task.env_id} normalises its observations, and {statistics.source} would do so again. "
                "Take NormalizeObservation out of the environment, or pass normalize=none"
            )
        if (theirs := statistics.mean.size) != (ours := math.prod(task.input_shape)):
            raise InputError(
                f"{statistics.source} has statistics for {theirs} values, and the policy takes {ours}. "
                "Give those of its own run"
            )
        self.clip, frames = statistics.clip, (-1, *task.observation_space.shape)
        self.register_buffer("mean", torch.tensor(statistics.mean).view(frames))
        self.register_buffer("std", torch.tensor(statistics.std).view(frames))

    @classmethod
    def read(cls, key: object, task: Task, clip: float = math.inf) -> Self | None:
        """From the value of a `normalize` key. `clip` serves a file that holds none."""
        found = read_statistics(key, clip) if isinstance(key, Path) else {}
        if found.keys() - {WHOLE}:
            raise InputError(f"{key} has statistics for each key. Give an .npz of the flat observation's mean and var")
        return cls(found[WHOLE], task) if found else None

    def forward(self, stack: Tensor) -> Tensor:
        frames = stack.reshape(-1, *self.mean.shape)
        return ((frames - self.mean) / self.std).clamp(-self.clip, self.clip).float().view(stack.shape)
