"""What a fault of the physics gets and returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from robustbench_rl.plugin.physics import FACTORS


class Physics(NamedTuple):
    """One step's physics, with a row for each episode. The first four are factors on the task's own values."""

    mass: Tensor
    """It scales inertia too."""
    friction: Tensor
    damping: Tensor
    gravity: Tensor
    force: Tensor
    """In newtons along the world's x, y and z, on the first body that can move."""

    @classmethod
    def of(cls, rows: Tensor) -> "Physics":
        mass, friction, damping, gravity = rows[:, :FACTORS].unbind(1)
        return cls(mass, friction, damping, gravity, rows[:, FACTORS:])

    @property
    def rows(self) -> Tensor:
        return torch.column_stack(self)
