"""A method's side of training. The core's loop adds progress, checkpoints, resume and validation."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from robustbench_rl.errors import ComponentError
from robustbench_rl.plugin import BuildContext, Config, Episode

if TYPE_CHECKING:
    from robustbench_rl.kit.coach import Coach
    from robustbench_rl.kit.rival import Rival

C = TypeVar("C", bound=Config, covariant=True)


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


@dataclass(frozen=True, kw_only=True)
class TrainContext(BuildContext[C], Generic[C]):
    """The argument of a trainer's `learner`. Torch's global generator is already seeded."""

    device: torch.device
    seed: int
    coach: "Coach | None" = None
    """For an agent that offers `coaching`: the coach of the defense that it is trained with, if there is one."""
    _dataset: Dataset | None
    _load_agent: Callable[[str | None, str], Any]
    _challenge: Callable[[str, str], list["Rival"]] | None = None

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            raise ComponentError("a component that trains on the task's dataset must declare needs=['dataset']")
        return self._dataset

    def load_agent(self, *, agent: str | None = None, defense: str = "none") -> Any:
        """A trained policy on this task, such as a teacher, by specs. It is trained first if need be.

        The default agent is the one that is being trained.
        """
        return self._load_agent(agent, defense)

    def challenge(self, attack: str, *, defense: str = "none") -> list["Rival"]:
        """Try an attack on the agent as `load_agent` gives it with that defense. Both are trained first if need be.

        An ensemble such as `auto` gives a rival for each member, strongest first.
        """
        if self._challenge is None:
            raise ComponentError("only the training of an agent can challenge that agent")
        return self._challenge(attack, defense)


class Learner:
    """Checkpoints hold every attribute that is a tensor or has a `state_dict`, so keep all state in those."""

    model: nn.Module
    """The policy, filter or attack to be saved, of the same shape as the one that the plugin's factory builds."""

    half_precision = True
    """Save parameters as float16. Validation sees them rounded, as users will."""

    selection: str | None = None
    """What `validate` measures, for the card, if it is overridden."""

    coach: "Coach | None" = None
    """Where the context has one, the core puts it here before the first update, so that checkpoints hold it."""

    def update(self, step: int) -> Mapping[str, Tensor]:
        """Make one update, counted from 0. Return the losses by name: one that is not finite stops training."""
        raise NotImplementedError

    def validate(self, model: Any) -> float | None:
        """Score a frozen copy of the model; the highest is kept.

        With None, a policy is scored by its mean return on validation seeds, an attack by how far it lowers its
        victim's, and a filter's last state is kept.
        """
        return None

    def snapshot(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The part of the weights to keep whenever validation sets a record, for `collect` to roll out."""
        return {}

    def budget(self) -> Mapping[str, int]:
        """What training has used besides updates, such as `env_steps`, for the card."""
        return {}
