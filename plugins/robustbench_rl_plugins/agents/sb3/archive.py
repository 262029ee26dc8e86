"""The zip's `data`: JSON in which each pickled field has readable strings beside it. Only those are read."""

import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from robustbench_rl.plugin import InputError, Task

MAX_BYTES = 1_000_000_000

# By the module of the policy's class. DDPG uses TD3's.
FAMILIES = {
    "stable_baselines3.common.policies": "on-policy",
    "stable_baselines3.sac.policies": "sac",
    "sb3_contrib.tqc.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
    "stable_baselines3.dqn.policies": "dqn",
}


def member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(name).file_size > MAX_BYTES:
                raise InputError(f"{name} in {path} is larger than the limit of {MAX_BYTES:,} bytes")
            return archive.read(name)
    except KeyError:
        raise InputError(f"{path} is not a Stable-Baselines3 checkpoint: it holds no '{name}'") from None
    except (zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is {what_else(path, 'not a whole zip file: it may be truncated')}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def what_else(path: Path, otherwise: str) -> str:
    """What a failed download usually leaves in a file's place."""
    with path.open("rb") as file:
        start = file.read(100).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself"
    return "an HTML page, not the file itself: download it again" if start.startswith(b"<") else otherwise


@dataclass(frozen=True)
class Archive:
    path: Path
    data: dict[str, Any]
    family: str

    @classmethod
    def open(cls, path: Path) -> Self:
        content = member(path, "data")
        try:
            data = json.loads(content)
            module = data["policy_class"]["__module__"]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{path} is not a Stable-Baselines3 checkpoint: its data names no policy") from None
        if module not in FAMILIES:
            raise InputError(f"{path} holds a policy class from {module}, which cannot be rebuilt")
        return cls(path, data, FAMILIES[module])

    def option(self, name: str, default: object = None) -> str:
        """One of `policy_kwargs`, as text, which is how older releases saved even numbers."""
        return str((self.data.get("policy_kwargs") or {}).get(name, default))

    def class_option(self, name: str, default: str) -> str:
        """The dotted name of a class among `policy_kwargs`, or whatever else stands there."""
        return re.sub(r"^<class '(.*)'>$", r"\1", self.option(name, default))

    def require_fit(self, task: Task) -> None:
        """Refuse a policy that was trained on other spaces."""
        seen, acted = self.data["observation_space"], self.data["action_space"]
        kinds = [re.sub(r".*\.(\w+)'>", r"\1", space[":type:"]) for space in (seen, acted)]
        if kinds[0] != "Box" or kinds[1] not in ("Box", "Discrete"):
            raise InputError(f"{self.path} has {kinds[0]} observations and {kinds[1]} actions, which cannot be scored")
        shape = _shape(seen)
        if len(shape) == 3 and seen["dtype"] == "uint8":
            raise InputError(f"{self.path} is a policy for images, which cannot be rebuilt")
        discrete = kinds[1] == "Discrete"
        size = int(acted["n"]) if discrete else int(np.prod(_shape(acted)))
        theirs, ours = _spaces(shape, size, discrete), _spaces(task.input_shape, task.action_size, task.discrete)
        if theirs != ours:
            raise InputError(f"{self.path} is for another environment: it has {theirs}, and {task.env_id} has {ours}")
        for end in () if discrete else ("low", "high"):
            saved = np.array(acted[end].strip("[]").split(), float)
            if not np.allclose(saved, getattr(task.action_space, end), rtol=1e-5):
                raise InputError(
                    f"{self.path} is for another environment: its actions' {end} is {saved}, "
                    f"and that of {task.env_id} is {getattr(task.action_space, end)}"
                )


def _shape(space: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(space.get("_shape", space.get("shape"))))))


def _spaces(shape: tuple[int, ...], actions: int, discrete: bool) -> str:
    return f"observations of shape {shape} and {actions} {'discrete' if discrete else 'continuous'} actions"
