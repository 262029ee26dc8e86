"""Adam (Kingma and Ba 2015) for small networks, where an optimizer's bookkeeping costs more than its arithmetic."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Adam:
    """The same steps as `torch.optim.Adam`. Its whole state is on the device, so `Graphed` can capture it."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, *, final_share: float = 1.0) -> None:
        """Move the parameters to their device first. `decay` takes the rate down to `final_share` of `lr`."""
        self._parameters = list(parameters)
        self._initial, self._final_share = lr, final_share
        device = self._parameters[0].device
        self._lr: Any = lr if device.type == "cpu" else torch.tensor(lr, device=device)
        self._count = torch.zeros((), device=device)
        self._means, self._squares = ([torch.zeros_like(each) for each in self._parameters] for _ in range(2))

    def decay(self, progress: float) -> None:
        """Set the rate for a share `progress` of training, along a straight line. Call it outside any graph."""
        lr = self._initial * (1 - (1 - self._final_share) * progress)
        self._lr = self._lr.fill_(lr) if isinstance(self._lr, Tensor) else lr

    def descend(self, loss: Tensor, max_norm: float | None = None) -> None:
        """One step down the loss's gradient, clipped to `max_norm`. No other tensor's gradient is worked out."""
        self.step(torch.autograd.grad(loss, self._parameters, materialize_grads=True), max_norm)

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], max_norm: float | None = None) -> None:
        """The same, from a gradient for each parameter, in their order."""
        gradients = [each.contiguous() for each in gradients]
        if max_norm is not None:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            if not norm.is_cpu:  # reading it would make a GPU wait
                gradients = torch._foreach_mul(gradients, (max_norm / (norm + 1e-6)).clamp_max(1))
            elif (share := max_norm / (float(norm) + 1e-6)) < 1:
                gradients = torch._foreach_mul(gradients, share)
        torch._fused_adam_(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            [self._count.add_(1)] * len(gradients),
            lr=self._lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [self._count, *self._means, *self._squares]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self.state_dict()["tensors"], state["tensors"], strict=True):
            own.copy_(saved)
