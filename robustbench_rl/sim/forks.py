"""Copies of running episodes, in which an attack can try what it has not yet done."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit import Response, Rng, State, StepContext
from robustbench_rl.kit.step import Batch
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.victim import VictimProbe, expect_shape


@dataclass
class Episodes:
    """Implements `kit.Fork`. The runner makes one over the real episodes too, and hands out only its `fork`."""

    _player: Player
    _batch: Batch
    _rng: Rng
    """The source of all noise in the copies, so it must be no stream of the real victim's."""

    @property
    def step(self) -> int:
        return self._batch.clock

    @property
    def observation(self) -> Tensor:
        return self._batch.frames

    def fork(self, rows: Tensor, luck: Tensor | None = None) -> "Episodes":
        if not self._player.victim.task.copyable:
            raise Unsupported("the task cannot copy its simulators")
        if rows.ndim != 1 or rows.dtype != torch.long or (luck is not None and luck.shape != rows.shape):
            raise ComponentError("a fork takes a vector of row indices and, if it is given luck, one number for each")
        generator, device = self._rng._generators[0], rows.device
        groups = torch.arange(len(rows), device=device) if luck is None else luck.unique(return_inverse=True)[1]
        size = int(groups.max()) + 1 if len(rows) else 0
        seeds = torch.randint(2**62, (size,), generator=generator, device=device)[groups]
        return Episodes(self._player, self._batch.copy(rows, seeds.tolist()), Rng(generator, groups, size))

    def probe(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        state, context = self._player.situation(self._batch, self._rng)
        return VictimProbe(self._player.victim, state, context, random=True)(observation, rows)

    @torch.no_grad()
    def advance(self, observation: Tensor | None = None, action: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if not len(self._batch.slots):
            raise ComponentError("the attack advanced a fork whose episodes have all ended")
        delivered = self.observation if observation is None else observation
        expect_shape(delivered, self.observation.shape, "the attack, in a fork,")

        def respond(true: Tensor, state: State, context: StepContext) -> tuple[Response, State]:
            response, state = self._player.victim.respond(delivered.clone(), state, context)
            if action is None:
                return response, state
            expect_shape(action, response.action.shape, "the attack, as a fork's action,")
            return replace(response, action=action), state

        reward, _, ended = self._player.step(self._batch, self._rng, respond)
        if ended.any():
            self._rng = self._rng.select(self._batch.drop())
        device = delivered.device
        return torch.tensor(reward, dtype=torch.float32, device=device), torch.as_tensor(ended, device=device)
