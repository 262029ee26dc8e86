"""Running one shard."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.evaluation.rollout import Adversary, rollout
from robustbench_rl.evaluation.victim import Victim
from robustbench_rl.plugin import BuildContext, stepping
from robustbench_rl.registry.component import load
from robustbench_rl.results.schema import Trace
from robustbench_rl.workflow.building import build
from robustbench_rl.workflow.execution.jobs import JobResult, Shard
from robustbench_rl.workflow.planning.catalog import NOTHING

JOINED_SHARDS = {"cuda": 16}
"""By device: how many shards are one batch, which the first of them runs."""
TRACE_STEPS, TRACE_DIMENSIONS = 1_000, 64


def run_shard(shard: Shard) -> JobResult:
    cell, device = shard.cell, build.find_device(shard.device)
    joined = JOINED_SHARDS.get(device.type, 1)
    if shard.index % joined:
        return JobResult()
    victim = build.victim(cell.entry, shard.weights, device, session=shard.session)
    agent = cell.entry.agent
    if cell.files != shard.files or agent.hash_files() != agent.files:
        raise ComponentError(f"a file of {cell.label} changed while it was being scored, or differs on its worker")
    task = victim.task if joined == 1 else replace(victim.task, shard_size=victim.task.shard_size * joined)
    scale, steps = _scale(shard, victim), list[Tensor]()

    def record(*frames: Tensor) -> None:
        if len(steps) < TRACE_STEPS:
            steps.append(torch.stack(frames)[:, :TRACE_DIMENSIONS])

    context = BuildContext(task=task, config=cell.attack.config)
    attack = None if cell.attack.spec == NOTHING else load(cell.attack.plugin.factory)(context)
    index = shard.index // joined
    with stepping.threads(shard.threads):
        outcome = rollout(
            replace(victim, task=task),
            Adversary(attack=attack, threat=cell.threat, scale=scale, protocol=cell.protocol),
            seed=cell.seed,
            shard=index,
            episodes=min(task.shard_size, cell.episodes - index * task.shard_size),
            device=device,
            tracer=record if shard.trace else None,
        )
    return JobResult(
        returns=outcome.returns,
        max_used=outcome.max_used,
        flags=outcome.flags,
        scale=None if scale is None else scale.tolist(),
        trace=_trace(steps) if steps else None,
        device=device.type,
    )


def _scale(shard: Shard, victim: Victim) -> Tensor | None:
    """The size of one of the threat's units in each dimension, unless they are raw."""
    units, scale = shard.cell.threat.units, shard.dataset_std
    if units == "policy-std" and (scale := getattr(victim.policy, "obs_std", None)) is None:
        raise Unsupported(f"units=policy-std needs the policy's obs_std, and {shard.cell.entry.agent.spec} has none")
    if scale is None:
        return None
    sizes = torch.as_tensor(scale).float()
    if sizes.shape != victim.task.observation_space.shape or not (sizes.isfinite() & (sizes >= 0)).all():
        raise ComponentError(f"units={units} needs one finite std for each dimension of a frame")
    return sizes


def _trace(steps: list[Tensor]) -> Trace:
    parts: Any = torch.stack(steps, 1).nan_to_num().tolist()
    true, delivered, estimate = ([[float(f"{value:.5g}") for value in row] for row in part] for part in parts)
    return Trace(true=true, delivered=delivered, estimate=estimate)
