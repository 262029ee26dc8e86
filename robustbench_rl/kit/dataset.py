"""A task's episodes, as a learner gets them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.plugin import Episode


@dataclass(frozen=True, kw_only=True)
class Dataset:
    id: str
    episodes: Sequence[Episode]
    description: str = ""

    @property
    def steps(self) -> int:
        return sum(len(episode.rewards) for episode in self.episodes)

    @cached_property
    def observations(self) -> Tensor:
        """Every frame of every episode."""
        return torch.from_numpy(np.concatenate([e.observations for e in self.episodes], dtype=np.float32))

    @cached_property
    def sha256(self) -> str:
        """A hash of the contents, whatever file format they came from."""
        total = hashlib.sha256()
        for episode in self.episodes:
            for values in (episode.observations, episode.actions, episode.rewards, [episode.terminated]):
                total.update(np.asarray(values, np.float32).tobytes())
        return total.hexdigest()
