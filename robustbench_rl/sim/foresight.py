"""Copies of running episodes, in which an attack can try what it has not yet done."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit import Response, Rng, State, StepContext
from robustbench_rl.sim.simulators import DeviceSimulators, NoAction, Simulators
from robustbench_rl.sim.victim import Victim, VictimProbe, expect_shape, map_rows


@dataclass(kw_only=True)
class Foresight:
    """Implements `kit.Fork`. The runner makes one over the real episodes too, and hands out only its `fork`."""

    victim: Victim
    envs: Simulators | DeviceSimulators
    slots: NDArray[np.int64]
    observation: Tensor
    state: State
    context: StepContext
    """Its `rng` is the source of all noise in the copies, so it must be no stream of the real victim's."""

    @property
    def step(self) -> int:
        return self.context.step

    def fork(self, rows: Tensor, luck: Tensor | None = None) -> "Foresight":
        if not self.victim.task.copyable:
            raise Unsupported("the task cannot copy its simulators")
        if rows.ndim != 1 or rows.dtype != torch.long or (luck is not None and luck.shape != rows.shape):
            raise ComponentError("a fork takes a vector of row indices and, if it is given luck, one number for each")
        generator, device = self.context.rng._generator, rows.device
        groups = torch.arange(len(rows), device=device) if luck is None else luck.unique(return_inverse=True)[1]
        size = int(groups.max()) + 1 if len(rows) else 0
        seeds = torch.randint(2**62, (size,), generator=generator, device=device)[groups]
        observation, state, last_action = map_rows(
            lambda x: x.detach().index_select(0, rows), (self.observation, self.state, self.context.last_action)
        )
        return Foresight(
            victim=self.victim,
            envs=self.envs.copy(self.slots[rows.cpu().numpy()], seeds.tolist()),
            slots=np.arange(len(rows)),
            observation=observation,
            state=state,
            context=replace(self.context, last_action=last_action, rng=Rng(generator, groups, size)),
        )

    def probe(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        return VictimProbe(self.victim, self.state, self.context, random=True)(observation, rows)

    @torch.no_grad()
    def advance(self, observation: Tensor | None = None, action: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if not len(self.slots):
            raise ComponentError("the attack advanced a fork whose episodes have all ended")
        delivered = self.observation if observation is None else observation
        expect_shape(delivered, self.observation.shape, "the attack, in a fork,")
        response, state = self.victim.respond(delivered.clone(), self.state, self.context)
        if action is not None:
            expect_shape(action, response.action.shape, "the attack, as a fork's action,")
            response = replace(response, action=action)
        device = delivered.device
        try:
            true, reward, ended = self.envs.step(self.slots, torch.as_tensor(self.slots, device=device), response)
        except NoAction:
            raise ComponentError(f"the victim returned NaN or infinity at step {self.step} of a fork") from None
        ended = ended | (self.step + 1 >= self.victim.task.horizon)
        last_action, rng = self.victim.as_last_action(response.action), self.context.rng
        if ended.any():
            keep = torch.as_tensor(np.flatnonzero(~ended), device=device)
            true, state, last_action = map_rows(itemgetter(keep), (true, state, last_action))
            self.slots, rng = self.slots[~ended], rng.select(keep)
        self.observation, self.state = true, state
        self.context = replace(self.context, step=self.step + 1, last_action=last_action, rng=rng)
        return torch.tensor(reward, dtype=torch.float32, device=device), torch.as_tensor(ended, device=device)
