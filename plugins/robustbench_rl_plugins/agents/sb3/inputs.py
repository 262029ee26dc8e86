"""From a task's frames to what SB3's wrappers would have given the policy. All of it lies behind the attack.

The order is the zoo's: a time feature, VecNormalize, a frame stack, and images with their channels first.
"""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import other_environment, pixel_scale
from robustbench_rl_plugins.agents.sb3.normalize import Statistics
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE, Space, Spaces

Shape = tuple[int, ...]
Parts = dict[str, Tensor]
"""A batch of observations, by key."""

RAW_ATARI = (210, 160, 3)


@dataclass(frozen=True)
class Wrapping:
    """What is known of a policy's wrappers. The rest follows from its observation space."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    wrappers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Their options, by class name."""
    padding: str | None = None
    time_limit: int | None = None


class Fit(NamedTuple):
    """How frames make up one of the policy's inputs."""

    frames: int
    one: Shape
    """A frame's shape within the input."""
    axis: int
    """Along which a batch of them is joined."""
    timed: bool = False
    transposed: bool = False
    padding: str = "zeros"


def _fit(frame: Shape, theirs: Space, *, timed: bool) -> Fit | None:
    if timed:
        frame = (math.prod(frame) + 1,)
    shape = theirs.shape or (1,)
    count, left = divmod(math.prod(shape), math.prod(frame))
    if left or not count:
        return None
    if theirs.is_image and len(frame) == 3 and np.argmin(frame) != 0 and shape == (frame[2] * count, *frame[:2]):
        return Fit(count, (frame[2], *frame[:2]), 1, transposed=True)
    if shape == (count, *frame):  # Gymnasium's own stack
        return Fit(count, (1, *frame), 1, timed, padding="repeat")
    if shape == (frame[0] * count, *frame[1:]):
        return Fit(count, frame, 1, timed)
    one = (*shape[:-1], shape[-1] // count)
    return (
        Fit(count, one, -1, timed) if shape[-1] % count == 0 and (one == frame or 1 in (len(one), len(frame))) else None
    )


def _find_fit(ours: Space, theirs: Space, wrapping: Wrapping, task: Task) -> Fit | None:
    """Sizes can agree by chance. So a wrapper that nothing names must show in the bounds as well."""
    plain, timed = (_fit(ours.shape or (1,), theirs, timed=timed) for timed in (False, True))
    if plain and plain.frames == 1:
        return plain
    named = "TimeFeatureWrapper" in wrapping.wrappers
    for fit in (timed if named or (theirs.low[-1], theirs.high[-1]) == (0, 1) else None, plain):
        if fit and (
            fit.frames in (task.frames, wrapping.wrappers.get("VecFrameStack", {}).get("n_stack", 1))
            or theirs.is_image
            or (_among(theirs.low, [*ours.low, 0]) and _among(theirs.high, [*ours.high, 1]))
        ):
            return fit
    return None


def _among(values: Any, known: Any) -> bool:
    values, known = (np.unique(np.array(each, float).clip(-1e30, 1e30)) for each in (values, known))
    return bool(np.isclose(values[:, None], known, rtol=1e-4).any(1).all())


class Input(nn.Module):
    """One key of the observation, or the whole of it."""

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, start: int, shape: Shape, fit: Fit, scale: float, statistics: Statistics | None) -> None:
        super().__init__()
        self.place, self.shape, self.fit, self.scale = slice(start, start + math.prod(shape)), shape, fit, scale
        size = math.prod(fit.one)
        if statistics and statistics.mean.size not in (size, size * fit.frames):
            theirs = f"observations of shape {statistics.mean.shape}"
            raise InputError(
                f"{statistics.source} is for another environment: it has {theirs}, not {fit.one}. "
                "Give the statistics that were saved with this policy"
            )
        self.register_buffer("mean", torch.tensor(statistics.mean).flatten() if statistics else None)
        self.register_buffer("std", torch.tensor(statistics.std).flatten() if statistics else None)
        self.clip = statistics.clip if statistics else 0.0
        self.normalizes_stack = statistics is not None and statistics.mean.size > size

    def forward(self, flat: Tensor, stack: Tensor | None, time: float) -> tuple[Tensor, Tensor]:
        """The policy's input, and the stack to keep."""
        fit, frame = self.fit, flat[:, self.place]
        if self.scale != 1:
            frame = frame * self.scale
        if fit.timed:
            frame = torch.cat([frame, frame.new_zeros(len(frame), 1) + time], 1)
        if not self.normalizes_stack:
            frame = self._normalized(frame)
        frame = frame.unflatten(1, self.shape).movedim(3, 1) if fit.transposed else frame.unflatten(1, fit.one)
        if fit.frames > 1:
            if stack is None:
                stack = torch.cat([frame if fit.padding == "repeat" else 0 * frame] * fit.frames, fit.axis)
            width = frame.shape[fit.axis]
            frame = torch.cat([stack.narrow(fit.axis, width, width * (fit.frames - 1)), frame], fit.axis)
        return self._normalized(frame.flatten(1)).view(frame.shape) if self.normalizes_stack else frame, frame

    def _normalized(self, flat: Tensor) -> Tensor:
        if self.mean is None or self.std is None:
            return flat
        return ((flat - self.mean) / self.std).clamp(-self.clip, self.clip).float()

    def frame_std(self) -> Tensor:
        """What each value of the newest frame is divided by."""
        size = math.prod(self.shape)
        if self.std is None:
            return torch.ones(size, dtype=torch.float64)
        axis, whole = self.fit.axis - (self.fit.axis > 0), list(self.fit.one)
        whole[axis] = -1
        return self.std.view(whole).split(self.fit.one[axis], axis)[-1].flatten()[:size] / self.scale


class Inputs(nn.Module):
    def __init__(self, task: Task, spaces: Spaces, wrapping: Wrapping) -> None:
        super().__init__()
        spaces.require_actions(task)
        self.maskable = spaces.maskable
        self.frame_shape: Shape = task.observation_space.shape
        self.names, places = list(spaces.observations), _places(task, spaces)
        if not wrapping.statistics.keys() <= set(self.names):
            source = next(iter(wrapping.statistics.values())).source
            raise InputError(
                f"{source} is for other observations. Give the statistics that were saved with this policy"
            )
        inputs = []
        for key, theirs in spaces.observations.items():
            start, ours = places[key]
            fit = _find_fit(ours, theirs, wrapping, task)
            if fit is None or (theirs.choices and (fit.frames > 1 or ours.choices not in ((), theirs.choices))):
                raise _misfit(task, spaces)
            fit = fit._replace(padding=wrapping.padding or fit.padding)
            scale = pixel_scale(task) if theirs.is_image else 1.0
            inputs.append(Input(start, ours.shape or (1,), fit, scale, wrapping.statistics.get(key)))
        self.inputs, self.each = nn.ModuleList(inputs), inputs
        self.timed, self.frames = any(each.fit.timed for each in inputs), max(each.fit.frames for each in inputs)

        options = wrapping.wrappers.get("TimeFeatureWrapper", {})
        registered = getattr(gymnasium.registry.get(task.env_id), "max_episode_steps", None)
        limit = wrapping.time_limit or registered or int(options.get("max_steps", 1000))
        self.time_limit = math.inf if options.get("test_mode") else limit
        self.warnings = []
        if self.timed and self.time_limit not in (task.horizon, wrapping.time_limit, math.inf):
            self.warnings.append(
                f"the time feature of {spaces.source} runs down over {limit:,} steps, and the task has "
                f"{task.horizon:,}. If it was trained with another limit, give it: sb3:path=...,time_limit=N"
            )

    def forward(self, observation: Tensor, stacks: Parts | None, step: int) -> tuple[Parts, Parts]:
        """The policy's inputs, and the stacks to keep. Of a task's own stack, only the newest frame is read."""
        flat, time = observation[:, -self.frame_shape[0] :].flatten(1), 1 - step / self.time_limit
        parts, kept = {}, {}
        for key, each in zip(self.names, self.each, strict=True):
            parts[key], stack = each(flat, (stacks or {}).get(key), time)
            if each.fit.frames > 1:
                kept[key] = stack
        return parts, kept

    def obs_std(self) -> Tensor | None:
        if all(each.std is None for each in self.each):
            return None
        std = torch.ones(math.prod(self.frame_shape), dtype=torch.float64)
        for each in self.each:
            std[each.place] = each.frame_std()
        return std.view(self.frame_shape)


def _places(task: Task, spaces: Spaces) -> dict[str, tuple[int, Space]]:
    """Where each key starts in a flat frame, and its space."""
    layout = task.observation_layout
    parts = layout.spaces if isinstance(layout, gymnasium.spaces.Dict) else {}
    for key, space in spaces.observations.items():
        if space.choices and np.any(getattr(parts.get(key, layout), "start", 0)):
            raise InputError(f"SB3 counts categories from 0, and {task.env_id} does not. Shift them in a wrapper")
    if WHOLE in spaces.observations:
        categories = spaces.observations[WHOLE].choices and layout is not None
        return {WHOLE: (0, Space.of(layout if categories else task.observation_space))}
    if not parts.keys() >= spaces.observations.keys():
        found = f"the keys {', '.join(parts)}" if parts else "no Dict observations"
        theirs = f"Dict observations with the keys {', '.join(spaces.observations)}"
        raise other_environment(spaces.source, theirs, f"{task.env_id} has {found}")
    starts = accumulate(map(gymnasium.spaces.flatdim, parts.values()), initial=0)
    return {key: (start, Space.of(space)) for (key, space), start in zip(parts.items(), starts, strict=False)}


def _misfit(task: Task, spaces: Spaces) -> InputError:
    if task.observation_space.shape == RAW_ATARI:
        return InputError(
            f"{spaces.source} was trained on wrapped frames, and {task.env_id} gives the console's whole screen. "
            f"For the usual wrappers, use --task atari:id={task.env_id}"
        )
    return spaces.misfit(task)
