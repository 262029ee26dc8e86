"""The one step function, through which scoring, forks and training all play their episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit.policy import State, map_rows
from robustbench_rl.kit.simulators import Array, DeviceSimulators, Simulators
from robustbench_rl.plugin.perturbations import Place
from robustbench_rl.plugin.physics import FACTORS, NOMINAL


@dataclass(kw_only=True)
class Batch:
    """The whole state of some episodes, one to a row.

    An episode that has ended is masked: it keeps its row and its last frame, and earns nothing, until it is dropped or
    restarted. Its arrays and tensors, but for `returns` and `physics`, are replaced and never written to, so a caller
    may keep them.
    """

    envs: Simulators | DeviceSimulators
    horizon: int
    frames: Tensor
    """The true frames, which the victim has yet to see."""
    steps: Array
    """How far each row is into its episode."""
    ended: Array
    clock: int = 0
    """The steps that the batch has taken."""
    first: Tensor | None = None
    """True in the rows that have just been restarted, if any have. Their part of each state below is out of date."""
    victim: State = None
    perturbers: dict[int, State] = field(default_factory=dict)
    """The state of each, by its place in the list that `step` is given."""
    physics: Array | None = None
    """For each environment, the row of physics that it has now. None until a perturber acts on them."""

    def __post_init__(self) -> None:
        self.slots: Array = np.arange(len(self.frames))
        """Each row's environment."""
        self.rows = torch.arange(len(self.frames), device=self.frames.device)
        """The same, on the device."""
        self.returns = np.zeros(len(self.frames))
        """For each environment, even one whose row was dropped: what its latest episode has earned."""

    @classmethod
    def start(cls, envs: Simulators | DeviceSimulators, seeds: Sequence[int], horizon: int) -> "Batch":
        """An episode from each seed."""
        frames, steps = envs.reset(np.arange(len(seeds)), seeds), np.zeros(len(seeds), int)
        return cls(envs=envs, horizon=horizon, frames=frames, steps=steps, ended=steps.astype(bool))

    def copy(self, rows: Tensor, seeds: Sequence[int]) -> "Batch":
        """Some rows, with their simulators and victims but no perturber. `seeds` decide the simulators' futures."""
        chosen, tensors = rows.cpu().numpy(), {"frames": self.frames, "first": self.first, "victim": self.victim}
        return Batch(
            envs=self.envs.copy(self.slots[chosen], seeds),
            horizon=self.horizon,
            steps=self.steps[chosen],
            ended=self.ended[chosen],
            clock=self.clock % self.horizon,
            **map_rows(lambda x: x.detach().index_select(0, rows), tensors),
        )

    def drop(self) -> Tensor:
        """Take out the episodes that have ended, and return the places that the others had."""
        kept = (~self.ended).nonzero()[0]
        index = torch.from_numpy(kept).to(self.rows.device)
        self.slots, self.steps, self.ended = self.slots[kept], self.steps[kept], self.ended[kept]
        tensors = self.rows, self.frames, self.first, self.victim, self.perturbers
        self.rows, self.frames, self.first, self.victim, self.perturbers = map_rows(
            lambda x: x[index].detach(), tensors
        )
        return index

    def restart(self, chosen: Array, seeds: Sequence[int]) -> None:
        """Start a new episode in each row where `chosen` is True, from one seed for each."""
        places, others, device = chosen.nonzero()[0], ~chosen, self.rows.device
        slots, first = self.slots[places], torch.from_numpy(chosen.copy()).to(device)
        self.frames = self.frames.index_copy(0, torch.from_numpy(places).to(device), self.envs.reset(slots, seeds))
        self.steps, self.ended, self.returns[slots] = self.steps * others, self.ended & others, 0
        if self.physics is not None:
            self.physics[slots] = NOMINAL
        self.first = first if self.first is None else first | self.first


class Delivery(NamedTuple):
    """What reaches the victim."""

    frames: Tensor
    mask: Tensor | None = None


class Transition(NamedTuple):
    """What came of a step, for each row. A masked row has zero and False."""

    reward: Array
    terminated: Array
    ended: Array
    """Whether it terminated or was cut."""


class Perturber(Protocol):
    """Something that goes wrong in a batch's episodes."""

    @property
    def acts_on(self) -> Place: ...

    def apply(self, value: Any, state: State, batch: Batch) -> tuple[Any, State]:
        """The value as perturbed, and the next state, which has a row for each episode and is None at first.

        For observations the value is a `Delivery`, and otherwise a tensor: the actions, or `Physics.rows`.
        """


Act = Callable[[Delivery], tuple[Tensor, State]]
"""The victim's actions, and the state that is to follow `Batch.victim`."""


def step(batch: Batch, act: Act, perturbers: Sequence[Perturber] = ()) -> Transition:
    """Play one step of every episode that is running. Perturbers that act on one thing do so first to last."""
    delivery = perturbed("observations", Delivery(batch.frames), batch, perturbers)
    action, state = act(delivery)
    action = perturbed("actions", action, batch, perturbers)
    if any(each.acts_on == "physics" for each in perturbers):
        _adjust(batch, perturbers)
    try:
        batch.frames, reward, terminated, truncated = _simulate(batch, action)
    except ComponentError as error:
        raise ComponentError(f"{error} at step {batch.clock}") from None
    batch.victim = state  # the only place where the victim's state advances
    running = ~batch.ended
    batch.clock, batch.steps, batch.first = batch.clock + 1, batch.steps + running, None
    batch.returns[batch.slots] += reward
    ended = running & (terminated | truncated | (batch.steps >= batch.horizon))
    batch.ended = batch.ended | ended
    return Transition(reward, terminated, ended)


def perturbed(place: Place, value: Any, batch: Batch, perturbers: Sequence[Perturber]) -> Any:
    """The value after each of the perturbers that act on this place."""
    for number, each in enumerate(perturbers):
        if each.acts_on == place:
            value, batch.perturbers[number] = each.apply(value, batch.perturbers.get(number), batch)
    return value


def _adjust(batch: Batch, perturbers: Sequence[Perturber]) -> None:
    """Only the simulators whose physics change are told."""
    if batch.physics is None:
        batch.physics = np.tile(NOMINAL, (len(batch.returns), 1))
    nominal = torch.tensor(NOMINAL, dtype=torch.float64, device=batch.frames.device).repeat(len(batch.slots), 1)
    wanted = perturbed("physics", nominal, batch, perturbers).cpu().numpy()
    if (changed := (wanted != batch.physics[batch.slots]).any(1)).any():
        if not (np.isfinite(wanted).all() and (wanted[:, 0] > 0).all() and (wanted[:, :FACTORS] >= 0).all()):
            raise ComponentError("physics must be finite, with a mass above zero and no factor below zero")
        batch.physics[batch.slots] = wanted
        batch.envs.adjust(batch.slots[changed], wanted[changed])


def _simulate(batch: Batch, action: Tensor) -> tuple[Tensor, Array, Array, Array]:
    if not np.count_nonzero(batch.ended):
        return batch.envs.step(batch.slots, batch.rows, action)
    frames, running = batch.frames, (~batch.ended).nonzero()[0]
    reward, terminated, truncated = (np.zeros(len(frames), kind) for kind in (float, bool, bool))
    if len(running):
        index = torch.from_numpy(running).to(frames.device)
        outcome = batch.envs.step(batch.slots[running], *(x.index_select(0, index) for x in (batch.rows, action)))
        moved, reward[running], terminated[running], truncated[running] = outcome
        frames = frames.index_copy(0, index, moved)
    return frames, reward, terminated, truncated
