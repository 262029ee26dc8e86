"""CleanRL's files, which hold state dicts and nothing about their environment."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.plugin import InputError
from robustbench_rl_plugins.agents.checkpoints import StateDict, damaged, is_state_dict, load_tensors, read_bytes

SAVE_STATISTICS = "numpy.savez('stats.npz', mean=rms.mean, var=rms.var), with the obs_rms of its NormalizeObservation"


def read_networks(path: Path) -> tuple[StateDict, list[StateDict]]:
    """The actor and any critics, from one state dict, or a tuple or a dict of them."""
    saved = load_tensors(read_bytes(path))
    if isinstance(saved, dict) and not is_state_dict(saved):
        saved = [value for name, value in saved.items() if "target" not in str(name)]
    found = [
        StateDict(path, each) for each in (saved if isinstance(saved, list | tuple) else [saved]) if is_state_dict(each)
    ]
    actors = [each for each in found if not each.has("fc3")]
    if not actors:
        raise damaged(
            path,
            "not a whole file of an actor's tensors. Nothing was run. Give the file that a PyTorch script wrote under "
            "--save-model, or save one with torch.save(actor.state_dict(), FILE)",
        )
    return actors[0], [each for each in found if each.has("fc3")]


def read_moments(path: Path, size: int) -> tuple[Tensor, Tensor]:
    """The observations' mean and standard deviation, as NormalizeObservation takes them."""
    content = read_bytes(path)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            mean, variance = (torch.tensor(saved[name], dtype=torch.float64).flatten() for name in ("mean", "var"))
    except Exception:
        raise damaged(path, f"not an .npz of mean and var. Write it with {SAVE_STATISTICS}") from None
    if not len(mean) == len(variance) == size:
        raise InputError(
            f"{path} has statistics for {len(mean)} values, and the policy takes {size}. Give those of its own run"
        )
    if not (mean.isfinite().all() and (variance >= 0).all()):
        raise InputError(f"{path} holds statistics that are not finite. Use those of an earlier checkpoint")
    return mean, (variance + 1e-8).sqrt()
