"""Playing many attacks on the same episodes as one batch, so that the victim and the simulator take one call a step."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import Unsupported
from robustbench_rl.kit import State
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Array, Simulators
from robustbench_rl.kit.step import Batch, Delivery, perturbed
from robustbench_rl.plugin.perturbations import Place
from robustbench_rl.sim.attacker import Adversary, Attacker, attackers, settled
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.rollout import Outcome, isolated
from robustbench_rl.sim.victim import Victim


class _Share:
    """One adversary's rows of the batch, which its attacks see as a batch of their own."""

    def __init__(self, links: list[Attacker], whole: Batch, rows: slice) -> None:
        self.links, self.rows = links, rows
        self._own = replace(whole, frames=whole.frames[rows], steps=whole.steps[rows], perturbers={})
        self._own.slots = whole.slots[rows]

    def perturb(self, place: Place, value: Tensor, whole: Batch) -> Tensor:
        own, rows = self._own, self.rows
        if not (len(own.slots) and any(link.acts_on == place for link in self.links)):
            return value[rows]
        own.frames, own.steps, own.clock = whole.frames[rows], whole.steps[rows], whole.clock
        own.victim = map_rows(lambda x: x[rows], whole.victim) if any(link.probes for link in self.links) else None
        if place != "observations":
            return perturbed(place, value[rows], own, self.links)
        frames, mask = perturbed(place, Delivery(value[rows]), own, self.links)
        if mask is not None:
            raise Unsupported("a victim is told of a mask for its whole batch, so a mask must be played alone")
        return frames

    def drop(self, ended: Array, start: int) -> int:
        """Take out the episodes that have ended. The others now lie from `start` to the row that is returned."""
        own = self._own
        if (gone := ended[self.rows]).any():
            own.ended = gone
            own.drop()
        self.rows = slice(start, start + len(own.slots))
        return self.rows.stop


@dataclass(frozen=True)
class _Shares:
    """The `Perturber` of one place."""

    acts_on: Place
    parts: list[_Share]

    def apply(self, value: Any, state: State, batch: Batch) -> tuple[Any, State]:
        senses = self.acts_on == "observations"
        joined = torch.cat(
            [each.perturb(self.acts_on, value.frames if senses else value, batch) for each in self.parts]
        )
        return Delivery(joined) if senses else joined, None


def sweep(
    victim: Victim, adversaries: Sequence[Adversary | None], *, seed: int, episodes: int, device: torch.device
) -> list[Outcome]:
    """For each adversary, what `rollout` gives from the first shard, but for rounding. The victim is told no threat."""
    task, player, count = victim.task, Player(victim), len(adversaries) * episodes
    streams = Streams(seed, range(-(-episodes // task.shard_size)), task.shard_size)
    chains = [attackers(each, player, streams, episodes, device) for each in adversaries]
    links, spans = (
        [link for chain in chains for link in chain],
        [slice(i, i + episodes) for i in range(0, count, episodes)],
    )
    lengths, fell, envs = np.zeros(count, int), np.zeros(count, bool), Simulators(task, count, device)
    with isolated(device), torch.no_grad(), settled(links), closing(envs):
        batch = Batch.start(envs, [seeds.reset_seed(seed, i % episodes) for i in range(count)], task.horizon)
        parts = [_Share(chain, batch, span) for chain, span in zip(chains, spans, strict=True)]
        places = [_Shares(place, parts) for place in dict.fromkeys(link.acts_on for link in links)]
        while len(batch.slots):
            streams.seed_global("victim", batch.clock, device)
            rng = streams.open("victim", batch.clock, batch.rows % episodes)
            _, terminated, ended = player.step(batch, rng, perturbers=places)
            if ended.any():
                lengths[batch.slots], fell[batch.slots], start = batch.steps, terminated, 0
                for part in parts:
                    start = part.drop(ended, start)
                batch.drop()
    return [
        Outcome.of(batch.returns[span], lengths[span], fell[span], chain)
        for chain, span in zip(chains, spans, strict=True)
    ]
