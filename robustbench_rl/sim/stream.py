"""A wide batch of training episodes under an attack, each of which restarts when it ends."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import torch

from robustbench_rl import seeds
from robustbench_rl.kit import Stretch
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import DeviceSimulators, Simulators
from robustbench_rl.kit.step import Batch
from robustbench_rl.sim.attacker import Adversary, attackers
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.sim.victim import Victim

STARTS = 10**9  # the training seeds that a stream may begin at


class TrainingStream:
    """Implements `kit.Stream`. Torch's global generator chooses its seeds, so a checkpoint restores the choice."""

    def __init__(self, victim: Victim, adversary: Adversary, count: int, horizon: int, device: torch.device) -> None:
        task = replace(victim.task.for_practice, shard_size=count)
        self._device, self._horizon, self._next = device, horizon, int(torch.randint(STARTS, ()))
        self._streams = Streams(seeds.TRAINING, range(self._next, self._next + 1), count)
        self._player = Player(replace(victim, task=task), adversary.told)
        self._attackers = attackers(adversary, self._player, self._streams, count, device)
        self._envs = (DeviceSimulators if task.make_device_envs and device.type != "cpu" else Simulators)(
            task, count, device
        )
        self._batch = Batch.start(self._envs, self._seeds(count), task.horizon)
        # The first episodes are cut at different steps, so that the rows soon fall out of step with each other.
        self._limits = torch.randint(1, horizon + 1, (count,)).numpy()
        self.steps = 0

    def play(self, steps: int, stragglers: int = 0) -> Stretch:
        batch, streams = self._batch, self._streams
        ages, rewards, terminated = batch.steps, np.zeros(len(batch.slots)), np.zeros(len(batch.slots), bool)
        with torch.no_grad():
            for _ in range(steps):
                streams.seed_global("victim", batch.clock, self._device)
                rng = streams.open("victim", batch.clock, batch.rows)
                outcome = self._player.step(batch, rng, None, self._attackers)
                rewards += outcome.reward
                terminated |= outcome.terminated
                if np.count_nonzero(~batch.ended) <= stragglers:
                    break
        lengths, ended = batch.steps - ages, batch.ended | (batch.steps >= self._limits)
        self.steps += int(lengths.sum())
        if count := int(ended.sum()):
            self._limits[ended] = self._horizon
            batch.restart(ended, self._seeds(count))
        columns = torch.from_numpy(np.array([rewards, ages, lengths, terminated, ended], np.float32)).to(self._device)
        return Stretch(columns[0], columns[1], columns[2], columns[3] > 0, columns[4] > 0)

    def close(self) -> None:
        self._envs.close()

    def _seeds(self, count: int) -> range:
        self._next += count
        return range(*(seeds.reset_seed(seeds.TRAINING, each) for each in (self._next - count, self._next)))


@contextmanager
def streaming(
    victim: Victim, adversary: Adversary, count: int, horizon: int, device: torch.device
) -> Iterator[TrainingStream]:
    with closing(TrainingStream(victim, adversary, count, horizon, device)) as stream, isolated(device):
        yield stream
