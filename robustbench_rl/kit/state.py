"""What a checkpoint holds of an object: its attributes that are tensors or have a `state_dict`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


def state_of(owner: object) -> dict[str, Any]:
    return {name: x if isinstance(x, Tensor) else x.state_dict() for name, x in _parts(owner).items()}


def load_state(owner: object, state: Mapping[str, Any]) -> None:
    for name, part in _parts(owner).items():
        if isinstance(part, Tensor):
            part.detach().copy_(state[name])
        else:
            part.load_state_dict(state[name])


def _parts(owner: object) -> dict[str, Any]:
    return {name: x for name, x in vars(owner).items() if isinstance(x, Tensor) or hasattr(x, "state_dict")}
