"""What the loaders of other libraries' checkpoints share. Nothing here runs anything that a file holds."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustbench_rl.kit import Policy, Rng, try_policy
from robustbench_rl.plugin import InputError, InspectContext, Task

MAX_BYTES = 1_000_000_000
OWN_LOADER = "Load it in a function of your own, and pass python:factory=FILE:FUNCTION"
SAVE_STATISTICS = "numpy.savez('stats.npz', mean=rms.mean, var=rms.var), with the obs_rms of its NormalizeObservation"


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. {OWN_LOADER}")
    return path.read_bytes()


def damaged(path: Path, otherwise: str) -> InputError:
    """The refusal of a file that cannot be read. It knows what a failed download usually leaves in a file's place."""
    with path.open("rb") as file:
        start = file.read(100).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        otherwise = "a Git LFS pointer, not the file itself. Fetch the file with: git lfs pull"
    elif start.startswith(b"<"):
        otherwise = "an HTML page, not the file itself: download it again"
    return InputError(f"{path} is {otherwise}")


def load_tensors(content: bytes) -> Any:
    """What `torch.save` wrote, or None unless that is tensors in plain containers."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:
        return None


def read_moments(path: Path) -> tuple[Tensor, Tensor]:
    """The observations' mean and standard deviation from an .npz, as NormalizeObservation takes them."""
    content = read_bytes(path)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            if sum(each.file_size for each in saved.zip.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to more than the limit")
            mean, variance = (torch.tensor(saved[name], dtype=torch.float64) for name in ("mean", "var"))
    except Exception:
        raise damaged(path, f"not an .npz of mean and var. Write it with {SAVE_STATISTICS}") from None
    if not (mean.shape == variance.shape and mean.isfinite().all() and (variance >= 0).all()):
        raise InputError(f"{path} holds statistics that are not finite. Use those of an earlier checkpoint")
    return mean.flatten(), (variance.flatten() + 1e-8).sqrt()


def spaces_in_words(shape: object, actions: int, discrete: bool) -> str:
    return f"observations of shape {shape} and {actions} {'discrete' if discrete else 'continuous'} actions"


def other_environment(source: object, theirs: str, ours: str) -> InputError:
    return InputError(
        f"{source} is for another environment: it has {theirs}, and {ours}. "
        "Choose the task that it was trained on, with the same options and wrappers"
    )


def misfit(source: object, theirs: str, task: Task) -> InputError:
    ours = spaces_in_words(task.input_shape, task.action_size, task.discrete)
    return other_environment(source, theirs, f"{task.env_id} has {ours}")


def version_warnings(path: Path, task: Task, *, from_gym: bool = False) -> list[str]:
    """A checkpoint names no environment, but its path often does, and `gym` had none of the v5 ones."""
    if task.env_id == "Walker2d-v5" and (from_gym or re.search(r"walker2d\W?v[1-4]", str(path), re.IGNORECASE)):
        return [
            f"{path} seems to be from Walker2d-v4 or earlier. Walker2d-v5 changed one foot's friction, so its scores "
            "differ from those published. To compare with them, use --task gym:id=Walker2d-v4"
        ]
    return []


def examine(policy: Policy, context: InspectContext[Any], *, has_critic: bool = False) -> None:
    """The inspection of a policy that was loaded from its config's `path`."""
    try_policy(policy, context.task)
    if has_critic:
        context.offer("critic")
    for warning in version_warnings(context.config.path, context.task):
        context.warn(warning)


def pixel_scale(task: Task) -> float:
    """What turns the task's pixels into grey levels from 0 to 255."""
    return 255.0 if task.observation_range == (0, 1) else 1.0


def with_gumbel(logits: Tensor, rng: Rng) -> Tensor:
    """Scores whose largest is a draw from the softmax of the logits."""
    return logits - (-rng.uniform(logits.shape).clamp_min(1e-20).log()).log()


class StateDict:
    """Takes a state dict's tensors out as layers, so that whatever is left over can refuse the file."""

    def __init__(self, source: object, tensors: Mapping[str, Tensor]) -> None:
        self.source = source
        self.tensors = {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}  # torch.compile's

    def refusal(self, part: str) -> InputError:
        return InputError(f"{self.source} uses {part}, which cannot be rebuilt. {OWN_LOADER}")

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.tensors

    def take(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise self.refusal(f"a network without {name}")
        return self.tensors.pop(name)

    def fill(self, layer: nn.Module, name: str, suffix: str = "") -> Any:
        layer.load_state_dict({part: self.take(f"{name}.{part}{suffix}") for part in layer.state_dict()})
        return layer

    def linear(self, name: str) -> nn.Linear:
        outputs, inputs = self._shape(name, 2, "linear layer")
        return self.fill(nn.Linear(inputs, outputs, bias=f"{name}.bias" in self.tensors), name)

    def convolution(self, name: str, stride: int) -> nn.Conv2d:
        outputs, inputs, height, width = self._shape(name, 4, "convolution")
        return self.fill(nn.Conv2d(inputs, outputs, (height, width), stride), name)

    def nature_cnn(self, name: str) -> list[nn.Module]:
        """The three convolutions of Mnih et al. (2015), flattened."""
        layers = [(self.convolution(f"{name}.{2 * i}", stride), nn.ReLU()) for i, stride in enumerate((4, 2, 1))]
        return [*(layer for pair in layers for layer in pair), nn.Flatten()]

    def hidden(self, name: str, activation: type[nn.Module], first: int = 0) -> list[nn.Module]:
        """A `Sequential`'s linear layers, each with the activation after it."""
        layers: list[nn.Module] = []
        while self.has(f"{name}.{first + len(layers)}"):
            layers += [self.linear(f"{name}.{first + len(layers)}"), activation()]
        return layers

    def mlp(self, name: str, activation: type[nn.Module], first: int = 0) -> list[nn.Module]:
        """The same, with no activation after the last."""
        if not (layers := self.hidden(name, activation, first)):
            raise self.refusal(f"something other than linear layers as {name}")
        return layers[:-1]

    def finish(self, unused: str) -> None:
        """`unused` is a pattern for the tensors that only training needs."""
        if left := [name for name in self.tensors if not re.fullmatch(unused, name)]:
            raise self.refusal(f"the layer {left[0]}")

    def _shape(self, name: str, axes: int, kind: str) -> torch.Size:
        if not self.has(name) or self.tensors[f"{name}.weight"].ndim != axes:
            raise self.refusal(f"something other than a {kind} as {name}")
        return self.tensors[f"{name}.weight"].shape


def is_state_dict(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(each, Tensor) for each in value.values())
