"""The geometry of a bounded attack."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from robustbench_rl.kit.rng import Rng


@dataclass(frozen=True, kw_only=True)
class Ball:
    """The observations that may be delivered now. Points may have extra axes in front of the batch."""

    center: Tensor
    """The true observations."""
    radius: Tensor
    """One for each episode, in the threat's units."""
    norm: Literal["linf", "l2"]
    scale: Tensor
    """The size of one unit in each dimension."""
    valid_range: tuple[float, float] | None = None
    attackable: Tensor | None = None
    """Where the task protects some dimensions: True in the others. The ball is flat in those, and their scale is 0."""

    def with_radius(self, radius: Tensor) -> "Ball":
        return replace(self, radius=radius)

    def select(self, rows: Tensor) -> "Ball":
        """The ball of some rows of the batch."""
        return replace(self, center=self.center[rows], radius=self.radius[rows])

    def sample(self, rng: Rng, count: int = 1, *, surface: bool = False) -> Tensor:
        """Random points of shape (count, batch, ...): uniform in the ball, or on its surface (ℓ∞: corners)."""
        rng = rng.repeat(count)
        shape = (count * len(self.center), *self.center.shape[1:])
        if self.norm == "linf":
            offset = rng.uniform(shape, -1, 1)
            offset = offset.sign() if surface else offset
        else:
            offset = self._unit(self._within(rng.normal(shape)))
            size = self.center[0].numel() if self.attackable is None else self.attackable.sum()
            if not surface:
                offset = offset * self._per_row(rng.uniform(shape[:1]) ** (1 / size))
        return self._point(offset.unflatten(0, (count, -1)) * self._per_row(self.radius))

    def at(self, unit: Tensor) -> Tensor:
        """The point that a vector stands for, where the ball has radius 1. A longer one is pulled back into it."""
        unit = self._within(unit)
        unit = unit.clamp(-1, 1) if self.norm == "linf" else unit / self._length(unit).clamp_min(1)
        return self._point(unit * self._per_row(self.radius))

    def distance(self, point: Tensor) -> Tensor:
        """How far each point is from its centre, in the threat's norm and units."""
        order = 2 if self.norm == "l2" else torch.inf
        return torch.linalg.vector_norm(self._offset(point), order, dim=self._axes)

    def project(self, point: Tensor) -> Tensor:
        """The point, pulled back into the ball and the valid range."""
        offset = self._offset(point)
        radius = self._per_row(self.radius)
        if self.norm == "linf":
            return self._point(offset.clamp(-radius, radius))
        return self._point(offset * (radius / self._length(offset)).clamp_max(1))

    def step(self, gradient: Tensor, size: Tensor) -> Tensor:
        """The change of norm `size`, one for each episode, that gains the most along the gradient."""
        gradient = gradient * self.scale
        direction = gradient.sign() if self.norm == "linf" else self._unit(gradient)
        return direction * self._per_row(size) * self.scale

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(1 - self.center.ndim, 0))

    def _offset(self, point: Tensor) -> Tensor:
        return self._within(point - self.center) / self.scale.clamp_min(1e-30)

    def _within(self, offset: Tensor) -> Tensor:
        return offset if self.attackable is None else offset * self.attackable

    def _point(self, offset: Tensor) -> Tensor:
        point = self.center + offset * self.scale
        return point.clamp(*self.valid_range) if self.valid_range else point

    def _per_row(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape, *[1] * (self.center.ndim - 1))

    def _length(self, offset: Tensor) -> Tensor:
        return torch.linalg.vector_norm(offset, dim=self._axes, keepdim=True).clamp_min(1e-30)

    def _unit(self, offset: Tensor) -> Tensor:
        # In double precision, because the squares of a saturated policy's gradients underflow in single.
        return (offset / self._length(offset.double())).to(offset.dtype)
