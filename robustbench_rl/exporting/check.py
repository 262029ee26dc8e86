"""Holding a file to the victim's own answers, on steps that the victim really played."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import Unsupported
from robustbench_rl.exporting.function import Call
from robustbench_rl.exporting.noise import Draws
from robustbench_rl.kit import Response, State, StepContext
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.kit.repeats import Recording
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Simulators
from robustbench_rl.kit.step import Batch
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.victim import Victim

# For each batch, the noise on each of its episodes, and its most steps. Noise wakes filters that pass clean frames on.
BATCHES = (((0.0, 0.02, 0.1), 200), ((0.05,), 20))
REPEATED_STEPS = 4
TOLERANCE, FLOOR = 1e-4, 1e-6  # relative, and absolute
NUDGE, NUDGES = 1e-5, 32

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]
"""A file, with its noise pinned."""


def play(victim: Victim) -> list[Call]:
    """The calls of some episodes. This refuses a victim with hidden state or unseeded noise, as scoring does."""
    recording = Recording(victim.respond, [*victim.filters, victim.policy], victim.task.observation_range)
    calls = [call for noise, steps in BATCHES for call in _episodes(victim, torch.tensor(noise), steps, recording)]
    recording.check()
    return calls


def _episodes(victim: Victim, noise: Tensor, steps: int, recording: Recording) -> list[Call]:
    task, count, calls = victim.task, len(noise), list[Call]()
    streams, player = Streams(seeds.VALIDATION, range(1), count), Player(victim)
    attackable = 1 if task.attackable is None else torch.tensor(task.attackable)

    def respond(frames: Tensor, state: State, context: StepContext) -> tuple[Response, State]:
        draws = streams.open("check", context.step, batch.rows).normal(frames.shape)
        frames = frames + (draws.movedim(0, -1) * noise[batch.rows]).movedim(-1, 0) * attackable
        frames = frames.clamp(*task.observation_range) if task.observation_range else frames
        calls.append(Call(frames.clone(), map_rows(torch.clone, state), context))
        return (recording.record if context.step < REPEATED_STEPS else victim.respond)(frames, state, context)

    with closing(Simulators(task, count, torch.device("cpu"))) as envs:
        batch = Batch.start(envs, [seeds.reset_seed(seeds.VALIDATION, i) for i in range(count)], task.horizon)
        while batch.clock < steps and len(batch.rows):
            player.step(batch, streams.open("victim", batch.clock, batch.rows), respond)
            batch.drop()
    return calls


def compare(victim: Victim, calls: Sequence[Call], function: Function) -> None:
    """Raise `Unsupported` unless each action and next state is the victim's, but for rounding.

    The function is given the victim's own state at every step, so that rounding does not add up.
    """
    before = torch.get_rng_state()
    answers = [_answer(victim, call) for call in calls]
    if not torch.equal(before, torch.get_rng_state()):
        raise Unsupported("it draws noise in a way that cannot be checked. Use context.rng, torch.randn or torch.rand")
    width = calls[0].answer(victim)[1].shape[1]
    inputs = [call.inputs(width) for call in calls]
    typical = torch.stack([each.nan_to_num(0, 0, 0).abs().mean(0) for each in answers]).mean(0)
    for call, wanted, found in zip(calls, answers, _mixed(function, inputs), strict=True):
        # Near a tie between two choices, rounding may change much. The victim then shows that it could.
        allowed = FLOOR + TOLERANCE * (typical + wanted.nan_to_num(0, 0, 0).abs())
        for _ in range(NUDGES):
            if (((found - wanted).abs() <= allowed) | found.isclose(wanted, 0, 0, equal_nan=True)).all():
                break
            allowed = allowed.fmax(2 * (_answer(victim, _nudged(call)) - wanted).abs())
        else:
            raise Unsupported(
                f"its trace gives another answer at step {call.context.step}, so a branch or a value was fixed in it. "
                "Compute each row by itself, in torch, and in the same way for any step and batch size"
            )


def _answer(victim: Victim, call: Call) -> Tensor:
    with Draws(pinned=True):
        return _joined(call.answer(victim))


def _joined(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.reshape(len(each), -1).float() for each in outputs], 1)


def _mixed(function: Function, inputs: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Its answer to each batch. Rows keep their places, but are given to it beside rows from other steps."""
    by_size, found = defaultdict[int, list[int]](list), dict[int, list[Tensor]]()
    for index, each in enumerate(inputs):
        by_size[len(each[0])].append(index)
        found[index] = [*each[0]]
    for size, indices in by_size.items():
        for turn in range(len(indices)):
            sources = [*enumerate(indices[(turn + row) % len(indices)] for row in range(size))]
            rows = ([each[row] for each in inputs[index]] for row, index in sources)
            answers = _joined(function([torch.stack(column) for column in zip(*rows, strict=True)]))
            for row, index in sources:
                found[index][row] = answers[row]
    return [torch.stack(rows) for rows in found.values()]


def _nudged(call: Call) -> Call:
    """With errors like those of rounding. Whole numbers have none."""

    def nudge(x: Tensor) -> Tensor:
        return x.where(x == x.round(), x * (1 + NUDGE * torch.randn_like(x))) if x.is_floating_point() else x

    return replace(call, observation=nudge(call.observation), state=map_rows(nudge, call.state))
