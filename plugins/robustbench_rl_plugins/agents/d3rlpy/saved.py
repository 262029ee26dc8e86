"""A .d3 file: a pickled dict of plain values, which are its config as JSON and the bytes of `torch.save`."""

import io
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from robustbench_rl.plugin import InputError
from robustbench_rl_plugins.agents.checkpoints import StateDict, damaged, is_state_dict, load_tensors, read_bytes

RIGHT_FILE = "Give the .d3 file that algo.save or fit wrote"


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"refers to {module}.{name}, which a .d3 file never does. Nothing was run")


@dataclass(frozen=True)
class D3File:
    algorithm: str
    params: dict[str, Any]
    observation_shape: list[Any]
    action_size: int
    layers: StateDict
    """Those of every network, by names that start with the network's."""

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bytes(path)
        if content.startswith(b"PK"):
            raise InputError(
                f"{path} is a zip, as from save_model, which leaves out the scalers and settings, or from save_policy, "
                f"which exports code. {RIGHT_FILE}. An export can be scored with python:factory=FILE:FUNCTION"
            )
        try:
            saved = _PlainUnpickler(io.BytesIO(content)).load()
            about, networks = json.loads(saved["config"]), load_tensors(saved["torch"])
            if networks is None:
                raise InputError("has weights that are damaged, or more than tensors. Nothing was run")
            tensors = {
                f"{network}.{name}": value
                for network, state in networks.items()
                if is_state_dict(state)
                for name, value in state.items()
            }
            config, shape = about["config"], list(about["observation_shape"])
            return cls(config["type"], config["params"], shape, int(about["action_size"]), StateDict(path, tensors))
        except InputError as error:
            raise InputError(f"{path} {error}. {RIGHT_FILE}") from None
        except Exception:
            raise damaged(path, f"not a whole file of d3rlpy 2. {RIGHT_FILE}") from None

    def part(self, name: str) -> tuple[str, dict[str, Any]]:
        """The type and settings of a scaler or a factory."""
        found = self.params.get(name) or {"type": "none"}
        return found["type"], found.get("params", {})
