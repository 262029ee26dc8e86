"""Saving a learner in mid-training, and carrying on from there."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from robustbench_rl.errors import DamagedFileError, describe
from robustbench_rl.files import atomic
from robustbench_rl.kit import Learner
from robustbench_rl.kit.state import load_state, state_of


@dataclass
class History:
    """What the loop itself has to remember."""

    step: int = 0
    seconds: float = 0.0
    env_steps: int = 0
    scores: dict[int, float] = field(default_factory=dict)
    resumed: list[int] = field(default_factory=list)
    best_step: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    snapshots: dict[int, dict[str, Tensor]] = field(default_factory=dict)


def save(path: Path, learner: Learner, history: History, device: torch.device) -> None:
    state = {
        "learner": state_of(learner),
        "history": vars(history),
        "rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save(state, file)


def restore(path: Path, learner: Learner, device: torch.device) -> History:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        load_state(learner, state["learner"])
        torch.set_rng_state(state["rng"])
        if device.type == "cuda" and state["cuda_rng"] is not None:
            torch.cuda.set_rng_state(state["cuda_rng"], device)
        return History(**state["history"])
    except Exception as error:
        raise DamagedFileError(
            f"the checkpoint {path} is damaged ({describe(error)[:200]}). Delete it to train from the start"
        ) from None
