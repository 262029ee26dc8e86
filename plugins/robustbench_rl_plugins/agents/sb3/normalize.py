"""VecNormalize's statistics, and the traces that it leaves in a model."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import damaged, read_bytes
from robustbench_rl_plugins.agents.sb3 import inert
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE, Space, Spaces

RIGHT_FILE = "Give the file that VecNormalize.save wrote"
TRIAL_STEPS = 30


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


def read_statistics(path: Path) -> dict[str, Statistics]:
    """By the observation's key. There are none if the wrapper normalised rewards alone."""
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


def was_normalized(
    spaces: Spaces, off_policy: bool, last: dict[str, inert.Array] | None, original: dict[str, inert.Array] | None
) -> bool | None:
    """Whether VecNormalize scaled a model's observations, by its `_last_obs` and `_last_original_obs`, or None.

    An on-policy model keeps the second only under VecNormalize. An off-policy one always does, so the two must be
    compared: a normalised observation is float32, and heeds no bounds.
    """
    if original is None or (last and all(each.dtype.kind != "f" for each in last.values())):
        return False
    if not (last and last.keys() == original.keys() == spaces.observations.keys()):
        return None if off_policy else True
    if any((last[key].dtype, last[key].shape) != (original[key].dtype, original[key].shape) for key in last):
        return True
    if not spaces.from_gym and all(each.dtype != np.float32 for each in last.values()):  # early releases did not cast
        return False
    boxes = {key: space for key, space in spaces.observations.items() if space.kind == "Box"}
    if not off_policy or any(_within(original[k], box) and not _within(last[k], box) for k, box in boxes.items()):
        return True
    return False if all(np.array_equal(last[key], original[key]) for key in last) else None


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
    still = np.zeros(1, int) if task.discrete else ((actions.low + actions.high) / 2)[None]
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
