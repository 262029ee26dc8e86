"""Statistics of observations, and the traces that normalising leaves in a model."""

import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import damaged, read_bytes, read_moments
from robustbench_rl_plugins.agents.sb3 import inert
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE, Space, Spaces

RIGHT_FILE = "Give the file that VecNormalize.save wrote"
TRIAL_STEPS = 30

Seen = dict[str, inert.Array] | None
"""An observation that a model has kept, by key."""


@dataclass(frozen=True)
class Statistics:
    source: object
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    clip: float

    @classmethod
    def of(cls, source: object, mean: Any, variance: Any, epsilon: float, clip: float) -> Self:
        mean, variance = np.array(mean, np.float64), np.array(variance, np.float64) + epsilon
        if not (mean.shape == variance.shape and np.isfinite(mean).all() and (variance > 0).all()):
            raise InputError(f"{source} holds statistics that are not finite. Use those of an earlier checkpoint")
        return cls(source, mean, np.sqrt(variance), clip)


def read_statistics(path: Path, clip: float = math.inf) -> dict[str, Statistics]:
    """By the observation's key. There are none if the wrapper normalised rewards alone.

    `clip` serves an .npz, which does not say.
    """
    if path.suffix.lower() == ".npz":
        mean, std = read_moments(path)
        return {WHOLE: Statistics(path, mean.numpy(), std.numpy(), clip)}
    content = read_bytes(path)
    try:
        state = inert.load(content).state
        if not inert.number(state["norm_obs"]):
            return {}
        epsilon, clip = inert.number(state["epsilon"]), inert.number(state["clip_obs"])
        moments = {
            key: [inert.array(each.state[name]) for name in ("mean", "var")]
            for key, each in (inert.items(state["obs_rms"]) or {WHOLE: state["obs_rms"]}).items()
        }
    except InputError as error:
        raise InputError(f"{path} {error}, which VecNormalize never does. Nothing was run. {RIGHT_FILE}") from None
    except Exception:
        raise damaged(path, f"not a whole VecNormalize file. {RIGHT_FILE}") from None
    return {key: Statistics.of(path, mean, variance, epsilon, clip) for key, (mean, variance) in moments.items()}


def under_vec_normalize(
    spaces: Spaces, off_policy: bool, last: Seen, original: Seen, casts: bool = True
) -> bool | None:
    """Whether VecNormalize scaled a model's observations, by its `_last_obs` and `_last_original_obs`, or None.

    An on-policy model keeps the second only under VecNormalize. An off-policy one always does: it is the same step's
    raw observation under VecNormalize, and else the step before. A normalised one heeds no bounds, and is float32 in
    any release that `casts` it.
    """
    if original is None or (last and all(each.dtype.kind != "f" for each in last.values())):
        return False
    if not (last and last.keys() == original.keys() == spaces.observations.keys()):
        return None if off_policy else True
    pairs = [(space, last[key], original[key]) for key, space in spaces.observations.items()]
    if off_policy and any(space.kind != "Box" and not np.array_equal(new, old) for space, new, old in pairs):
        return False
    if any((new.dtype, new.shape) != (old.dtype, old.shape) for _, new, old in pairs):
        return True
    if casts and all(each.dtype != np.float32 for each in last.values()):
        return False
    boxes = [pair for pair in pairs if pair[0].kind == "Box"]
    if not off_policy or any(_within(old, box) and not _within(new, box) for box, new, old in boxes):
        return True
    return False if all(_unscaled(new, old) for _, new, old in boxes) else None


def _unscaled(new: inert.Array, old: inert.Array) -> bool:
    """Scaling leaves no value exactly as it was, unless that is zero, or the one at which it clips."""
    return bool((new == old).all() or ((new == old) & (new != 0) & (abs(new) < abs(new).max())).any())


def maybe_under_gymnasium(spaces: Spaces, task: Task, last: Seen) -> bool:
    """Whether a model may need a NormalizeObservation that the task lacks. That leaves an unbounded float32 space."""
    theirs = spaces.observations.get(WHOLE)
    if task.normalizes or spaces.from_gym or not (theirs and theirs.is_standardized):
        return False
    if not last:
        return not Space.of(task.observation_space).is_standardized
    sizes = abs(last[WHOLE])
    return not (np.isin(sizes, (1, 2, 3, 4)) | (sizes > 100)).any()  # no standard score is whole, or that large


def _within(batch: inert.Array, space: Space) -> bool:
    rows = batch.reshape(len(batch), -1)
    low, high = space.low, space.high
    if not {low.size, high.size} <= {1, rows.shape[1]}:
        low, high = low.min(), high.max()
    return bool(((rows >= low - 1e-4) & (rows <= high + 1e-4)).all())


def check_constants(std: NDArray[np.float64], task: Task) -> list[str]:
    """Warn of values that never varied in training and do in the task, which normalising turns into huge inputs."""
    if not (constant := std < 2e-4).any():
        return []
    slots, frames = np.arange(1), []
    actions: Any = task.action_space
    still = np.zeros((1, *actions.shape), int) if task.choices else ((actions.low + actions.high) / 2)[None]
    with closing(task.make_envs(1)) as envs:
        frames.append(envs.reset(slots, [10**9]).copy())
        for _ in range(min(TRIAL_STEPS, task.horizon)):
            frame, _, terminated, truncated = envs.step(slots, still)
            frames.append(frame.copy())
            if terminated or truncated:
                break
    if not (varying := (constant & (np.ptp(np.concatenate(frames), axis=0) > 0.01)).sum()):
        return []
    return [
        f"{constant.sum()} of the policy's inputs never varied in training, and at least {varying} of them do on "
        f"{task.env_id}, so it may score far too low. Ant-v3 and Humanoid-v3 often had their contact forces stuck at "
        "zero. To score it as it was trained, hold those values fixed in an environment of your own"
    ]
