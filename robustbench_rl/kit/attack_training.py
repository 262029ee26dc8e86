"""What an attack has at hand while it trains against one victim."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from torch import Tensor

from robustbench_rl.kit.attack import Attack
from robustbench_rl.kit.frozen import FrozenVictim
from robustbench_rl.kit.learner import TrainContext
from robustbench_rl.plugin import Config, Threat

C = TypeVar("C", bound=Config, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Trajectories:
    """Episodes that began together. After an episode's end, its rewards and actions are zero."""

    rewards: Tensor
    """The victim's, of shape (steps, episodes)."""
    actions: Tensor
    """The victim's, of shape (steps, episodes, ...). Discrete actions are indices."""
    lengths: Tensor
    """The number of steps in each episode."""
    terminated: Tensor
    """True where an episode's last step ended the task, and False where it was only cut short."""
    _noise: Callable[[], Tensor]

    def noise(self) -> Tensor:
        """The smoothing noise that each delivered frame got, of shape (steps, episodes, ...), if there is a `sigma`.

        It is known only afterwards, and only in training, so no attack can foresee it.
        """
        return self._noise()

    @property
    def returns(self) -> Tensor:
        return self.rewards.sum(0)


class Stretch(NamedTuple):
    """What a few steps of a stream brought, for each of its rows."""

    reward: Tensor
    """The victim's, summed."""
    age: Tensor
    """How many steps its episode had had before."""
    length: Tensor
    """How many it had now, which is fewer if it ended."""
    terminated: Tensor
    ended: Tensor
    """True where it terminated or was cut."""


class Stream(Protocol):
    """A batch that keeps its width. A row whose episode has ended starts another, with the attack's memory zeroed."""

    def play(self, steps: int, stragglers: int = 0) -> Stretch:
        """Play some steps, or until no more than `stragglers` are running. Then restart the episodes that ended."""


@dataclass(frozen=True, kw_only=True)
class AttackTrainContext(TrainContext[C], Generic[C]):
    """The argument of the `learner` of an attack's trainer."""

    victim: FrozenVictim
    threat: Threat
    sigma: float | None
    """The std of the smoothing noise, where that is the first thing that happens to a delivered frame."""
    _rollout: Callable[[Attack | None, int, int | None, int], Trajectories]
    _stream: Callable[[Attack | None, int, int], AbstractContextManager[Stream]]
    _broken: Callable[[float], float]
    _load_attack: Callable[[str], Any]

    def rollout(
        self, attack: Attack | None, episodes: int, *, horizon: int | None = None, stragglers: int = 0
    ) -> Trajectories:
        """Play one batch of new training episodes against the victim, with the attack held to the threat.

        The batch is cut after `horizon` steps, or once no more than `stragglers` episodes are still running.
        """
        return self._rollout(attack, episodes, horizon, stragglers)

    def stream(self, attack: Attack | None, rows: int, *, horizon: int) -> AbstractContextManager[Stream]:
        """Training episodes that restart as they end, or after `horizon` steps. Use it in a `with` block.

        The attack is not held to the threat's size there, so that it can practise with a larger budget.
        """
        return self._stream(attack, rows, horizon)

    def broken(self, clean: float) -> float:
        """The mean return under which a victim with this clean return has broken: half, above the task's floor."""
        return self._broken(clean)

    def load_attack(self, spec: str) -> Any:
        """Another attack on this victim, within this threat, such as one to start from. It is trained if need be."""
        return self._load_attack(spec)
