"""Checks on the victim and the environment, without which a score could be wrong in silence.

While the episodes run, an audit only takes notes. It repeats calls once they are over, so it changes no return.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import MultiBinary
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit import FunctionPolicy, Response, StepContext
from robustbench_rl.kit.repeats import Recording, alike
from robustbench_rl.kit.simulators import Array, DeviceSimulators, Simulators
from robustbench_rl.sim.victim import Victim, VictimState

RECORDED_STEPS = frozenset({0, 1, 2, 3, 4, 15, 16, 63, 64, 255, 256})
# Of the environment, the first steps of the first few episodes are played again.
REPLAYED_EPISODES, REPLAYED_STEPS = 4, 32
ACTION_TOLERANCE = 1e-5  # relative to the size of the bounds
KEPT_ACTIONS = 256  # steps between looks at the actions, each of which makes a GPU wait


@dataclass(frozen=True)
class _Transition:
    slots: Array
    action: Tensor
    frames: Tensor
    rewards: Array


class Audit:
    """It serves one rollout. Unless it is `thorough`, as for a cell's first shard, it watches only the actions."""

    def __init__(self, victim: Victim, *, thorough: bool = True) -> None:
        self.flags: set[str] = set()
        self._victim, self._task, self._thorough = victim, victim.task, thorough
        self._recording = Recording(victim.respond, [*victim.filters, victim.policy], victim.task.observation_range)
        self._actions: list[Tensor] = []
        self._transitions: list[_Transition] = []
        self._reads_logits = isinstance(victim.policy, FunctionPolicy) and isinstance(
            self._task.action_space, MultiBinary
        )
        self._bit_scores: list[Tensor] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around the episodes. Afterwards, this raises for a victim that is not a function of its inputs."""
        try:
            yield
        except Unsupported:
            raise
        except Exception:
            self._recording.check()  # hidden state often ends in an error that does not name it
            raise
        self._check_actions()
        if self._thorough:
            self._recording.check()
            self._check_logits()
            if not self._environment_repeats():
                self.flags.add("unseeded-environment")

    def started(self, envs: Simulators | DeviceSimulators, seeds: list[int], frames: Tensor) -> None:
        self._simulators, self._seeds = type(envs), seeds[:REPLAYED_EPISODES]
        self._starts = frames[:REPLAYED_EPISODES].clone()

    def respond(
        self, observation: Tensor, state: VictimState | None, context: StepContext
    ) -> tuple[Response, VictimState]:
        recorded = self._thorough and context.step in RECORDED_STEPS
        response, following = (self._recording.record if recorded else self._victim.respond)(
            observation, state, context
        )
        if recorded and self._reads_logits:
            self._bit_scores.append(response.output.reshape(-1, 2).nan_to_num(neginf=0))
        unclipped = not (self._task.choices or self._task.clips_actions)
        if self._thorough or unclipped:
            self._action = self._victim.sent(response.action).clone()  # an environment may clip it in place
        if unclipped:
            self._actions.append(self._action)
            if len(self._actions) == KEPT_ACTIONS:
                self._check_actions()
        return response, following

    def stepped(self, slots: Array, frames: Tensor, rewards: Array) -> None:
        if self._thorough and len(self._transitions) < REPLAYED_STEPS:
            first = slice(REPLAYED_EPISODES)
            kept = slots[first], self._action[first], frames[first].clone(), np.array(rewards[first])
            self._transitions.append(_Transition(*kept))

    def _check_actions(self) -> None:
        if not self._actions:
            return
        space: Any = self._task.action_space
        actions, bounds = torch.cat(self._actions).double().cpu().numpy(), np.array([space.low, space.high], float)
        slack = ACTION_TOLERANCE * np.abs(np.nan_to_num(bounds, posinf=0, neginf=0)).max(0).clip(min=1)
        if ((actions < bounds[0] - slack) | (actions > bounds[1] + slack)).any():
            self.flags.add("actions-out-of-bounds")
        self._actions.clear()

    def _check_logits(self) -> None:
        """Probabilities that are taken for logits would turn every bit on."""
        if not self._bit_scores:
            return
        off, on = torch.cat(self._bit_scores).T
        if on.frac().any() and not off.frac().any() and ((on >= 0) & (on <= 1)).all():
            raise ComponentError(
                "the policy's outputs all lie between 0 and 1, as probabilities do. Return the logits from before the "
                "sigmoid, or the bits"
            )

    def _environment_repeats(self) -> bool:
        """Whether new environments, given the same seeds and actions, do as the scored ones did."""
        return all(self._episode_repeats(episode) for episode in range(len(self._seeds)))

    def _episode_repeats(self, episode: int) -> bool:
        slot, row = np.zeros(1, int), torch.zeros(1, dtype=torch.long, device=self._starts.device)
        with closing(self._simulators(self._task, 1, self._starts.device)) as envs:
            if not alike(envs.reset(slot, [self._seeds[episode]])[0], self._starts[episode]):
                return False
            for step in self._transitions:
                for place in np.flatnonzero(step.slots == episode):
                    frames, rewards, *_ = envs.step(slot, row, step.action[place, None].clone())
                    paid = torch.tensor([rewards[0], step.rewards[place]])
                    if not (alike(frames[0], step.frames[place]) and alike(*paid)):
                        return False
        return True
