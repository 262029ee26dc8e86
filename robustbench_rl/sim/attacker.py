"""An attack as the step function plays it: what it may probe, and the budget that binds it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Attack, Probe, RecurrentPolicy, State
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.kit.proposal import propose, remember
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.step import Batch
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
    links: tuple["Adversary", ...] = ()
    """A chain has these in place of an attack."""

    @property
    def told(self) -> Threat | None:
        """What a victim may be told: the first threat to its observations."""
        threats = (each for each in self.threat.links or [self.threat] if each.on == "observations")
        return next(threats, Threat(kind="none")) if self.disclosed else None


class _NoProbe:
    """In place of the victim, for an attack that has promised not to probe it."""

    random = False

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ComponentError("the attack probed the victim, although it sets probes = False")

    undefended = q = __call__


class Attacker:
    """The `Perturber` of one batch. Its state is the attack's, and a recurrent policy's memory of the true frames."""

    def __init__(
        self,
        adversary: Adversary,
        player: Player,
        streams: Streams,
        episodes: int,
        device: torch.device,
        role: str = "attack",
    ) -> None:
        """`role` names the attack's random streams."""
        assert adversary.attack is not None
        self._attack, self._spares_first, self._role = adversary.attack, adversary.spares_first, role
        self._player, self._streams, self._random_victim = player, streams, False
        scale = torch.ones(()) if adversary.scale is None else adversary.scale
        self.acts_on, self.probes = adversary.threat.on, adversary.attack.probes
        self.budget = Budget(player.victim.task, adversary.threat, scale.to(device), episodes, adversary.measured)
        self.flags: set[str] = set()

    def apply(self, value: Any, state: State, batch: Batch) -> tuple[Any, State]:
        victim, streams, senses = self._player.victim, self._streams, self.acts_on == "observations"
        true, mask = value if senses else (value, None)
        clock, rows, first = batch.clock, batch.rows, batch.first
        own, unattacked = state or (None, None)
        own, following = remember(own, batch.frames, victim.task, first), None
        rng = streams.open("probe", clock, rows)
        probe: Probe = _NoProbe()
        if self.probes:
            remembered, context = self._player.situation(batch, rng, mask)
            if self._attack.reads_unattacked and isinstance(victim.policy, RecurrentPolicy):
                streams.seed_global("unattacked", clock, true.device)
                beside = replace(context, rng=streams.open("unattacked", clock, rows))
                following = victim.decide(own.true_input, map_rows(torch.clone, unattacked), beside)[1]
            probe = VictimProbe(victim, remembered, context, self._random_victim, unattacked)
            streams.seed_global(self._role, clock, true.device)
        if clock == 0 and self._spares_first:
            return value, (own, following)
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
            elapsed=batch.steps,
            role=self._role,
            on=self.acts_on,
        )
        self._random_victim, spared = probe.random, first if self._spares_first else None
        delivery = self.budget.deliver(true, proposal, rows, spared, batch.steps)
        if mask is not None:  # what an earlier link has hidden stays hidden
            delivery = delivery._replace(mask=mask if delivery.mask is None else mask | delivery.mask)
        if clock % SETTLE_EVERY == 0:
            self.budget.settle()
        return delivery if senses else delivery.frames, (own.forget(spared), following)

    @contextmanager
    def settling(self) -> Iterator[None]:
        """A broken threat is the cause to name, whatever else went wrong before the budget was next read."""
        try:
            yield
        except Exception:
            self.budget.settle()
            raise


@contextmanager
def settled(links: Iterable[Attacker]) -> Iterator[None]:
    """`Attacker.settling` for them all. Of several broken threats, the first link's is named."""
    with ExitStack() as stack:
        for link in links:
            stack.enter_context(link.settling())
        yield


def attackers(
    adversary: Adversary | None, player: Player, streams: Streams, episodes: int, device: torch.device
) -> list[Attacker]:
    """One for each link of a chain. Each has its own noise, which a link of size zero before it does not change."""
    links = [each for each in adversary.links or [adversary] if each.attack is not None] if adversary else []
    earlier = (sum(bool(each.threat.size) for each in links[:place]) for place in range(len(links)))
    roles = (f"attack {count}" if count else "attack" for count in earlier)
    return [Attacker(link, player, streams, episodes, device, role) for link, role in zip(links, roles, strict=True)]
