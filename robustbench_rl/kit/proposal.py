"""Asking an attack for its frames. This is the one place that builds an attack's context.

Where a batch restarts its episodes, they are at different steps. The attack is then told of one count of steps, which
wraps at the task's horizon, and a row of its memory is zeroed when that row's episode starts.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit.attack import Attack, AttackContext, Fork, Masked, Probe
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.frames import by_row, push
from robustbench_rl.kit.physics import Physics
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Array
from robustbench_rl.plugin import Task
from robustbench_rl.plugin.perturbations import Place


class AttackState(NamedTuple):
    memory: dict[str, Tensor]
    true_input: Tensor

    def forget(self, rows: Tensor | None) -> "AttackState":
        """With the memory zeroed where `rows` is True."""
        if rows is None:
            return self
        return self._replace(memory=map_rows(lambda x: x.detach().masked_fill(by_row(rows, x), 0), self.memory))


def remember(state: AttackState | None, true: Tensor, task: Task, first: Tensor | None) -> AttackState:
    """The state once these true frames have come. `first` is True in any rows whose episode has just restarted."""
    memory, stack = state or ({}, None)
    return AttackState(memory, push(stack, true.clone(), task.frames, first)).forget(first)


def propose(
    attack: Attack,
    task: Task,
    true: Tensor,
    state: AttackState,
    *,
    clock: int,
    rows: Tensor,
    streams: Streams,
    probe: Probe,
    ball: Ball | None,
    flag: Callable[[str], None] = lambda name: None,
    fork: Callable[[Tensor, Tensor | None], Fork] | None = None,
    elapsed: Array | None = None,
    role: str = "attack",
    on: Place = "observations",
) -> Tensor | Masked:
    """What the attack would deliver for `true` at the batch's step `clock`. The caller holds that to the threat."""
    lap, step = divmod(clock, task.horizon)
    context = AttackContext(
        task=task,
        step=step,
        victim=probe,
        true_input=state.true_input,
        rng=streams.open(role, clock, rows),
        episode_rng=streams.open(role, -1 - lap, rows),
        memory=state.memory,
        flag=flag,
        rows=rows.clone(),
        _ball=ball,
        _elapsed=elapsed,
        _fork=fork,
    )
    with torch.enable_grad():
        proposal = attack.perturb(Physics.of(true.clone()) if on == "physics" else true.clone(), context)
    if isinstance(proposal, Physics) != (on == "physics"):
        raise ComponentError("an attack returns Physics if, and only if, its threat is on physics")
    return proposal.rows if isinstance(proposal, Physics) else proposal
