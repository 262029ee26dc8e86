"""The part of those jobs that needs torch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.building.arena import Arena
from robustbench_rl.plugin import stepping
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import Outcome, Step, rollout
from robustbench_rl.sim.victim import Victim
from robustbench_rl.store.schema import Trace

TRACE_STEPS, TRACE_DIMENSIONS = 1_000, 64
REPLAY_EPISODES, REPLAY_STEPS = 2, 30


def score(
    arena: Arena,
    adversary: Adversary,
    seed: int,
    episodes: range,
    cores: int,
    trace: bool,
    observer: Callable[[Step], None] | None,
) -> tuple[Outcome, Trace | None]:
    steps: list[Tensor] = []

    def record(*frames: Tensor) -> None:
        if len(steps) < TRACE_STEPS:
            steps.append(torch.stack(frames)[:, :TRACE_DIMENSIONS])

    with stepping.threads(cores):
        outcome = rollout(
            arena.victim,
            adversary,
            seed=seed,
            shard=episodes.start // arena.victim.task.shard_size,
            episodes=len(episodes),
            device=arena.device,
            observer=observer,
            tracer=record if trace else None,
            audit=Audit(arena.victim, thorough=episodes.start == 0),
        )
    return outcome, _trace(steps) if steps else None


def replay(victim: Victim) -> list[float]:
    """Sums over the first observations, actions and rewards on validation seeds. Empty where they do not repeat."""

    def sums() -> list[float]:
        steps, count = list[Step](), min(REPLAY_EPISODES, victim.task.shard_size)
        rollout(
            victim,
            seed=seeds.VALIDATION,
            shard=0,
            episodes=count,
            device=torch.device("cpu"),
            horizon=REPLAY_STEPS,
            observer=steps.append,
        )
        columns = zip(*((step.next_observation, step.action, step.reward) for step in steps), strict=True)
        totals = [[part.sum(dtype=float) for part in column] for column in columns]
        return [float(f"{sum(place * each for place, each in enumerate(column, 1)):.9g}") for column in totals]

    return first if (first := sums()) == sums() and all(map(math.isfinite, first)) else []


def _trace(steps: list[Tensor]) -> Trace:
    parts: Any = torch.stack(steps, 1).nan_to_num().tolist()
    true, delivered, estimate = ([[float(f"{value:.5g}") for value in row] for row in part] for part in parts)
    return Trace(true=true, delivered=delivered, estimate=estimate)
