"""Trying a victim on the GPU for a few steps against the CPU, before anything is scored there."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import describe
from robustbench_rl.sim.rollout import Step, isolated, rollout
from robustbench_rl.sim.victim import Smoothing, Victim

CPU = torch.device("cpu")
EPISODES, STEPS = 8, 8  # enough steps for a CUDA graph to be captured and replayed
TOLERANCE = 1e-3  # relative to the largest output
NOISE_SLACK = 3.0


def parameters(build: Callable[[torch.device], Victim]) -> float:
    """How many the policy and its filters have. One that cannot be built on the CPU counts as large."""
    try:
        victim = build(CPU)
    except Exception:
        return math.inf
    return sum(each.numel() for part in (victim.policy, *victim.filters) for each in part.parameters())


def gpu_fault(build: Callable[[torch.device], Victim], device: torch.device) -> str | None:
    """What goes wrong on this device and not on the CPU, in words. `build` makes the victim on a device."""
    try:
        victim, steps = build(CPU), list[Step]()
        _play(victim, CPU, steps.append)
        seen = np.concatenate([step.observation for step in steps])
        frames = torch.from_numpy(np.resize(seen, (STEPS, len(steps[0].rows), *seen.shape[1:]))).float()
        expected, again = (_outputs(victim, frames, seed) for seed in (0, 1))
        differentiable = False
        with suppress(RuntimeError):
            differentiable = _differentiate(victim, frames[0])
    except Exception:  # this is no fault of the GPU's, and the victim's cells will name it
        return None
    try:
        victim, frames = build(device), frames.to(device)
        # The devices draw different noise, so a random victim may differ by as much as it does from itself.
        allowed = TOLERANCE * expected.abs().max() + NOISE_SLACK * (again - expected).abs().max()
        # In the median episode, because rounding may tip a rare one over a threshold.
        gap = (_outputs(victim, frames, 0) - expected).abs().amax(2).median(1).values.max()
        if not gap <= allowed:
            return f"its outputs differ from the CPU's by {gap:.2g}, where {allowed:.2g} is allowed"
        if differentiable and not _differentiate(victim, frames[0]):
            return "it has no gradient, as it does on the CPU"
        _play(victim, device)
    except Exception as error:
        return f"it fails with {describe(error)[:300]}"
    return None


def _play(victim: Victim, device: torch.device, observer: Callable[[Step], None] | None = None) -> None:
    rollout(victim, seed=seeds.VALIDATION, shard=0, episodes=EPISODES, device=device, horizon=STEPS, observer=observer)


def _outputs(victim: Victim, frames: Tensor, seed: int) -> Tensor:
    """By step and episode. Smoothing is left out, because its noise would hide any difference."""
    victim = Victim(victim.task, victim.policy, [each for each in victim.filters if not isinstance(each, Smoothing)])
    memory, outputs = None, []
    with isolated(frames.device), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        for frame in frames:
            response, memory = victim.step(frame, memory)
            outputs.append(response.output.clone())
    return torch.stack(outputs).cpu().double().nan_to_num(torch.nan, 0, 0)


def _differentiate(victim: Victim, frame: Tensor) -> bool:
    """Whether a gradient reaches the frame."""
    point = frame.clone().requires_grad_()
    with isolated(frame.device), torch.enable_grad():
        output = victim.step(point)[0].output
        return output.requires_grad and torch.autograd.grad(output.sum(), point, allow_unused=True)[0] is not None
