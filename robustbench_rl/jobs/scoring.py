"""Playing one shard's episodes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.building.arena import Arena
from robustbench_rl.jobs.jobs import JobResult
from robustbench_rl.jobs.placement import JOINED_SHARDS
from robustbench_rl.plugin import stepping
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import Step, rollout
from robustbench_rl.spec.cells import Cell
from robustbench_rl.store.schema import Trace
from robustbench_rl.store.weights import Weights

TRACE_STEPS, TRACE_DIMENSIONS = 1_000, 64


def score(
    arena: Arena,
    cell: Cell,
    attacker: Weights | None,
    shard: int,
    *,
    threads: int,
    trace: bool,
    observer: Callable[[Step], None] | None = None,
) -> JobResult:
    joined = JOINED_SHARDS.get(arena.device.type, 1)
    index, size = shard // joined, arena.victim.task.shard_size * joined
    victim = replace(arena.victim, task=replace(arena.victim.task, shard_size=size)) if joined > 1 else arena.victim
    adversary, steps = replace(arena, victim=victim).adversary(cell.attack, attacker), list[Tensor]()

    def record(*frames: Tensor) -> None:
        if len(steps) < TRACE_STEPS:
            steps.append(torch.stack(frames)[:, :TRACE_DIMENSIONS])

    with stepping.threads(threads):
        outcome = rollout(
            victim,
            adversary,
            seed=cell.seed,
            shard=index,
            episodes=min(size, cell.episodes - index * size),
            device=arena.device,
            observer=observer,
            tracer=record if trace else None,
            audit=Audit(victim, thorough=shard == 0),
        )
    return JobResult(
        returns=outcome.returns,
        max_used=outcome.max_used,
        used=outcome.used,
        flags=outcome.flags,
        scale=None if adversary.scale is None else adversary.scale.tolist(),
        trace=_trace(steps) if steps else None,
        device=arena.device.type,
    )


def _trace(steps: list[Tensor]) -> Trace:
    parts: Any = torch.stack(steps, 1).nan_to_num().tolist()
    true, delivered, estimate = ([[float(f"{value:.5g}") for value in row] for row in part] for part in parts)
    return Trace(true=true, delivered=delivered, estimate=estimate)
