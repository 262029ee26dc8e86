"""The zip's `data`: JSON in which each pickled field has readable strings beside it."""

import base64
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from robustbench_rl.plugin import InputError
from robustbench_rl_plugins.agents.checkpoints import MAX_BYTES, OWN_LOADER, damaged
from robustbench_rl_plugins.agents.sb3 import inert
from robustbench_rl_plugins.agents.sb3.normalize import under_vec_normalize
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE, Space, Spaces, numbers

# By the module of the policy's class. DDPG uses TD3's.
FAMILIES = {
    "stable_baselines3.common.policies": "on-policy",
    "sb3_contrib.common.recurrent.policies": "on-policy",
    "sb3_contrib.common.maskable.policies": "on-policy",
    "stable_baselines3.sac.policies": "sac",
    "sb3_contrib.tqc.policies": "sac",
    "sb3_contrib.crossq.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "sb3_contrib.ars.policies": "ars",
}
NOT_SB3 = "is not a Stable-Baselines3 checkpoint"
RIGHT_FILE = "Give the .zip that model.save wrote"

_BOUND = r"(\[[^,]*\]|[^,()]+)"
_KEY = re.compile(rf"""(['"])([^'"]*)\1[:,] (\w+)\((?:{_BOUND}, {_BOUND}, (\([\d, ]*\)), (\w+)\)|([\d\s,()\[\]]*))""")


def member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(name).file_size > MAX_BYTES:
                raise InputError(f"{name} in {path} is larger than the limit of {MAX_BYTES:,} bytes. {OWN_LOADER}")
            return archive.read(name)
    except KeyError:
        raise InputError(f"{path} {NOT_SB3}: it holds no '{name}'. {RIGHT_FILE}") from None
    except (zipfile.BadZipFile, zlib.error):
        raise damaged(path, f"not a whole zip file: it may be truncated. {RIGHT_FILE}, or copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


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
            raise InputError(f"{path} {NOT_SB3}: its data names no policy. {RIGHT_FILE}") from None
        if module not in FAMILIES:
            raise InputError(f"{path} holds a policy class from {module}, which cannot be rebuilt. {OWN_LOADER}")
        return cls(path, data, FAMILIES[module])

    def is_from(self, package: str) -> bool:
        return package in self.data["policy_class"]["__module__"].split(".")

    def option(self, name: str, default: object = None) -> str:
        """One of `policy_kwargs`, as text, which is how older releases saved even numbers."""
        return str((self.data.get("policy_kwargs") or {}).get(name, default))

    def flag(self, name: str, default: bool = False) -> bool:
        """Whether Python takes that option as true, as it does 1."""
        return self.option(name, default) not in ("False", "0", "0.0", "None", "")

    def class_option(self, name: str, default: str) -> str:
        """The dotted name of a class among `policy_kwargs`, or whatever else stands there."""
        return re.sub(r"^<class '(.*)'>$", r"\1", self.option(name, default))

    @cached_property
    def spaces(self) -> Spaces:
        seen = self.data["observation_space"]
        observations = {WHOLE: _space(seen)}
        if observations[WHOLE].kind == "Dict":
            observations = {
                key: Space(kind, _shape(shape), dtype, numbers(low), numbers(high))
                if kind == "Box"
                else Space.counted(kind, _shape(sizes))
                for _, key, kind, low, high, shape, dtype, sizes in _KEY.findall(seen["spaces"])
            }
        actions, from_gym = _space(self.data["action_space"]), "'gym." in seen[":type:"]
        return Spaces(self.path, observations, actions, from_gym, self.is_from("maskable"))

    def under_vec_normalize(self) -> bool | None:
        casts = not self.spaces.from_gym or re.match(rb"1\.[3-9]", member(self.path, "_stable_baselines3_version"))
        seen = self.arrays("_last_obs"), self.arrays("_last_original_obs")
        return under_vec_normalize(self.spaces, self.family not in ("on-policy", "ars"), *seen, bool(casts))

    def arrays(self, name: str) -> dict[str, inert.Array] | None:
        """A saved observation, by key. None if there is none, and empty if it cannot be read."""
        if self.data.get(name) is None:
            return None
        try:
            value = inert.load(base64.b64decode(self.data[name][":serialized:"]))
            return {key: inert.array(each) for key, each in (inert.items(value) or {WHOLE: value}).items()}
        except Exception:
            return {}


def _space(saved: dict[str, Any]) -> Space:
    kind = re.sub(r".*\.(\w+)'>", r"\1", saved[":type:"])
    if kind != "Box":
        return Space.counted(kind, _shape(saved.get("nvec", saved.get("n"))))
    shape = _shape(saved.get("_shape", saved.get("shape")))
    return Space(kind, shape, str(saved.get("dtype")), numbers(saved.get("low", "")), numbers(saved.get("high", "")))


def _shape(text: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(text))))
