"""An attack as the step function plays it: what it may probe, and the budget that binds it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Attack, Probe, RecurrentPolicy, State
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.kit.proposal import propose, remember
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.step import Batch, Delivery
from robustbench_rl.plugin import Threat
from robustbench_rl.sim.budget import Budget
from robustbench_rl.sim.forks import Episodes
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.victim import VictimProbe

SETTLE_EVERY = 100  # steps between readings of the budget, each of which takes time and makes a GPU wait


@dataclass(frozen=True, kw_only=True)
class Adversary:
    attack: Attack | None
    """None leaves every observation as it is, at no cost."""
    threat: Threat
    scale: Tensor | None = None
    """The size of one of the threat's units in each dimension, unless they are raw."""
    disclosed: bool = False
    """Whether the victim is told the threat."""
    spares_first: bool = False
    """Whether each episode's first frame arrives as it is."""
    measured: bool = True
    """False in a search whose attack chooses its own radius. Its size is then neither measured nor checked."""


class _NoProbe:
    """In place of the victim, for an attack that has promised not to probe it."""

    random = False

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ComponentError("the attack probed the victim, although it sets probes = False")

    undefended = q = __call__


class Attacker:
    """The `Perturber` of one batch. Its state is the attack's, and a recurrent policy's memory of the true frames."""

    def __init__(
        self, adversary: Adversary, player: Player, streams: Streams, episodes: int, device: torch.device
    ) -> None:
        assert adversary.attack is not None
        self._attack, self._spares_first = adversary.attack, adversary.spares_first
        self._player, self._streams, self._random_victim = player, streams, False
        scale = torch.ones(()) if adversary.scale is None else adversary.scale
        self.acts_on = adversary.threat.perturbation.acts_on
        self.budget = Budget(player.victim.task, adversary.threat, scale.to(device), episodes, adversary.measured)
        self.flags: set[str] = set()

    def apply(self, delivery: Delivery, state: State, batch: Batch) -> tuple[Delivery, State]:
        victim, streams, true = self._player.victim, self._streams, delivery.frames
        clock, rows, first = batch.clock, batch.rows, batch.first
        own, unattacked = state or (None, None)
        own, following = remember(own, true, victim.task, first), None
        rng = streams.open("probe", clock, rows)
        probe: Probe = _NoProbe()
        if self._attack.probes:
            remembered, context = self._player.situation(batch, rng)
            if self._attack.reads_unattacked and isinstance(victim.policy, RecurrentPolicy):
                streams.seed_global("unattacked", clock, true.device)
                beside = replace(context, rng=streams.open("unattacked", clock, rows))
                following = victim.decide(own.true_input, map_rows(torch.clone, unattacked), beside)[1]
            probe = VictimProbe(victim, remembered, context, self._random_victim, unattacked)
            streams.seed_global("attack", clock, true.device)
        if clock == 0 and self._spares_first:
            return delivery, (own, following)
        if first is not None:
            self.budget.renew(rows, first)
        proposal = propose(
            self._attack,
            victim.task,
            true,
            own,
            clock=clock,
            rows=rows,
            streams=streams,
            probe=probe,
            ball=self.budget.ball(true, rows),
            flag=self.flags.add,
            fork=Episodes(self._player, batch, rng).fork,
        )
        self._random_victim, spared = probe.random, first if self._spares_first else None
        delivery = self.budget.deliver(true, proposal, rows, spared)
        if clock % SETTLE_EVERY == 0:
            self.budget.settle()
        return delivery, (own.forget(spared), following)

    @contextmanager
    def settling(self) -> Iterator[None]:
        """A broken threat is the cause to name, whatever else went wrong before the budget was next read."""
        try:
            yield
        except Exception:
            self.budget.settle()
            raise
