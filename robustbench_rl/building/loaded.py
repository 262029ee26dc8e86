"""A victim in the caller's own process, to step or to roll out."""

from typing import Any

import torch

from robustbench_rl import seeds
from robustbench_rl.building import build
from robustbench_rl.building.arena import Arena, shards
from robustbench_rl.building.assets import Assets, dataset_std
from robustbench_rl.errors import InputError
from robustbench_rl.kit import Policy, Response, State
from robustbench_rl.plugin import Episode, Task
from robustbench_rl.sim.recording import as_columns, as_episodes
from robustbench_rl.sim.rollout import Step, rollout
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import NOTHING, Catalog, only
from robustbench_rl.spec.grid import Grid
from robustbench_rl.spec.victims import VictimSpec


class LoadedVictim:
    """What `load_victim` returns: an agent behind its defenses, with its weights fixed."""

    def __init__(self, spec: VictimSpec, assets: Assets) -> None:
        self._spec, self._assets = spec, assets
        self._victim = build.victim(spec, assets.victim_weights(spec), assets.device)

    def __repr__(self) -> str:
        return f"<{self._spec.label}>"

    @property
    def task(self) -> Task:
        return self._victim.task

    @property
    def policy(self) -> Policy:
        return self._victim.policy

    def step(self, observation: Any, memory: State = None, action_mask: Any = None) -> tuple[Response, State]:
        """The response to one frame or a batch of frames, and the memory to pass with the next.

        `memory` is None at an episode's start. Any noise comes from torch's global generator.
        A task that masks its actions needs the step's `action_mask`.
        """
        return self._victim.step(torch.as_tensor(observation).to(self._assets.device), memory, action_mask)

    def rollout(
        self, attack: Any = NOTHING, *, episodes: int | None = None, seed: int = 0, protocol: str = "strict"
    ) -> list[Episode]:
        """The episodes that `run` would score on a CPU, with their true observations. No result is stored."""
        asked, spec, assets = Grid.of(episodes=episodes, seed=seed, protocol=protocol), self._spec, self._assets
        choice = only(Catalog().attacks(attack, self.task), "attack")
        if unmet := spec.unmet_under(choice, asked.protocol):
            raise InputError("; ".join(unmet.values()))
        weights = assets.weights(assets.attacker(spec, choice, asked.protocol)) if is_fitted(choice) else None
        threat = choice.threat
        std = dataset_std(assets.dataset(spec.task)) if threat.units == "std" else None
        arena = Arena(
            victim=self._victim, threat=threat, protocol=asked.protocol, device=assets.device, dataset_std=std
        )
        played, size, joined = list[Episode](), self.task.shard_size, self.task.joined_shards
        for batch, count in shards(asked.episodes or self.task.episodes, size * joined):
            shard = batch * joined
            steps: list[Step] = []
            adversary = arena.adversary(choice, weights)
            rollout(
                self._victim,
                adversary,
                seed=seed,
                shard=shard,
                episodes=count,
                device=assets.device,
                observer=steps.append,
            )
            played += as_episodes(as_columns(steps, seeds.reset_seed(seed, shard * size)))
        return played
