"""Playing one batch of a cell. This is the part of its job that needs torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.building.arena import Arena
from robustbench_rl.plugin import Task, stepping
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import Outcome, Step, rollout
from robustbench_rl.store.schema import Trace

TRACE_STEPS, TRACE_DIMENSIONS = 1_000, 64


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
    return outcome, _trace(steps, arena.victim.task) if steps else None


def _trace(steps: list[Tensor], task: Task) -> Trace:
    parts: Any = torch.stack(steps, 1).nan_to_num().tolist()
    true, delivered, estimate = ([[float(f"{value:.5g}") for value in row] for row in part] for part in parts)
    sensors = [name + (f" ({unit})" if (unit := task.sensors.get(name)) else "") for name in task.sensor_names]
    return Trace(true=true, delivered=delivered, estimate=estimate, sensors=sensors[:TRACE_DIMENSIONS])
