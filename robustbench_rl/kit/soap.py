"""SOAP (Vyas et al. 2024): Adam along the principal axes of each weight matrix's gradients.

In a regression with a small network, it takes several times fewer updates than Adam to reach the same error.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MEAN_RATE, SQUARE_RATE, AXES_DECAY = 0.05, 0.02, 0.99
TURN_EVERY = 50
WARMUP = 0.03
WEIGHT_DECAY = 0.01


class Soap:
    """Its whole state is on the device, so `Graphed` can capture `descend`."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self._parameters, self._peak = list(parameters), lr
        device = self._parameters[0].device
        self._lr, self._square_rate = torch.zeros(2, device=device)
        self._means, self._squares = ([torch.zeros_like(each) for each in self._parameters] for _ in range(2))
        sides = [each.shape if each.ndim == 2 else () for each in self._parameters]
        self._products = [[torch.zeros(n, n, device=device) for n in each] for each in sides]
        self._axes = [[torch.eye(n, device=device) for n in each] for each in sides]

    def prepare(self, step: int, steps: int) -> None:
        """Call it before each update, outside any graph. The rate rises briefly, and then falls to zero."""
        self._lr.fill_(self._peak * min(1, (step + 1) / (WARMUP * steps), (1 - step / steps) / (1 - WARMUP)))
        self._square_rate.fill_(max(SQUARE_RATE, 1 / (step + 1)))
        if step % TURN_EVERY == 1:
            for product, axes in zip(_flat(self._products), _flat(self._axes), strict=True):
                axes.copy_(torch.linalg.eigh(product.double().nan_to_num()).eigenvectors)

    def descend(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters)
        columns = self._parameters, gradients, self._means, self._squares, self._products, self._axes
        with torch.no_grad():
            for parameter, gradient, mean, square, products, axes in zip(*columns, strict=True):
                if products:
                    products[0].addmm_(gradient, gradient.T, beta=AXES_DECAY)
                    products[1].addmm_(gradient.T, gradient, beta=AXES_DECAY)
                square.lerp_(_along(axes, gradient).square(), self._square_rate)
                move = _along(axes, mean.lerp_(gradient, MEAN_RATE)) / square.sqrt().add_(1e-8)
                move = _along([each.T for each in axes], move).add_(parameter, alpha=WEIGHT_DECAY)
                parameter.addcmul_(move, self._lr, value=-1)

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [*self._means, *self._squares, *_flat(self._products), *_flat(self._axes)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self.state_dict()["tensors"], state["tensors"], strict=True):
            own.copy_(saved)


def _along(axes: Sequence[Tensor], matrix: Tensor) -> Tensor:
    return axes[0].T @ matrix @ axes[1] if axes else matrix


def _flat(groups: list[list[Tensor]]) -> list[Tensor]:
    return [each for group in groups for each in group]
