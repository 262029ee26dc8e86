"""Measuring every perturbation against the attack's declared threat model."""

from collections import defaultdict

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Ball, Masked
from robustbench_rl.plugin import Task, Threat
from robustbench_rl.sim.noise import NoiseAccount
from robustbench_rl.sim.victim import expect_shape

# The rounding tolerance. Each dimension is forgiven one float32 step at the observation's size, which is
# what adding a perturbation to it can cost. The norm of what remains may exceed eps by RELATIVE_TOLERANCE.
FLOAT32_STEP = 2.0**-23
RELATIVE_TOLERANCE = 1e-5
# Small frames wait to be measured together, because each operation has a fixed cost. This many values may wait.
WAITING_VALUES = 20_000


class Budget:
    """The account of one shard's episodes. It is kept on the device, and `settle` reads it."""

    def __init__(self, task: Task, threat: Threat, scale: Tensor, episodes: int) -> None:
        self._attackable = None if task.attackable is None else torch.as_tensor(task.attackable, device=scale.device)
        self._task, self._threat = task, threat
        self._scale = scale if self._attackable is None else scale * self._attackable
        self._spent = torch.zeros(episodes, dtype=torch.float64, device=scale.device)  # squared ℓ₂ norms
        self._charged = torch.zeros_like(self._spent)  # the same, less rounding
        self._sizes = torch.zeros_like(self._spent)  # under a budget for each step: the sum of the norms
        self._steps = torch.zeros_like(self._spent)
        self._peaks: dict[str, Tensor] = {}  # the largest value of each measurement so far
        self._on_cpu = scale.device.type == "cpu"
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._waiting_values = 0
        self.noise = NoiseAccount(threat.eps or 0, episodes, scale.device) if threat.kind == "gaussian" else None

    def ball(self, true: Tensor, rows: Tensor) -> Ball | None:
        eps = self._threat.eps
        if eps is None:
            return None
        if self._threat.per == "episode":
            radius = (eps**2 - self._spent[rows]).clamp_min(0).sqrt().float()
        else:
            radius = torch.full(rows.shape, eps, dtype=torch.float32, device=rows.device)
        return Ball(
            center=true.clone(),
            radius=radius,
            norm=self._threat.norm or "linf",
            scale=self._scale.clone(),
            valid_range=self._task.observation_range,
            attackable=None if self._attackable is None else self._attackable.clone(),
        )

    def deliver(self, true: Tensor, proposal: Tensor | Masked, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The observation and the mask that the victim gets, if the threat allows them.

        Dimensions that the task protects arrive as they are, whatever the attack proposes for them.
        """
        if isinstance(proposal, Masked) != (self._threat.kind == "mask"):
            raise ComponentError("an attack returns Masked if, and only if, its threat is a mask")
        if isinstance(proposal, Masked):
            expect_shape(proposal.mask, true.shape, "the attack")
            mask = proposal.mask.bool().clone()
            if self._attackable is not None:
                mask &= self._attackable
            count = mask.flatten(1).sum(1)
            self._note(used=count, charged=count)
            return true.masked_fill(mask, 0), mask
        expect_shape(proposal, true.shape, "the attack")
        delivered = proposal.detach().to(true, copy=True)
        if self._attackable is not None:
            delivered = delivered.where(self._attackable, true)
        self._waiting_values += true.numel()
        if self._threat.per == "episode" or self._waiting_values > WAITING_VALUES:
            self._waiting.append((true, delivered, rows))
            self._measure_waiting()
        else:
            self._waiting.append((true.clone(), delivered.clone(), rows))  # a victim may write to its observation
        return delivered, None

    def settle(self) -> float:
        """The largest size so far. This raises if any observation has broken the threat model."""
        self._measure_waiting()
        if not self._peaks:
            return 0.0
        threat, values = self._threat, torch.stack([peak.double() for peak in self._peaks.values()]).cpu().tolist()
        peak = defaultdict(float, zip(self._peaks, values, strict=True))
        if peak["changed"]:
            raise ComponentError("the attack exceeded its budget: it changed an observation, and declares no threat")
        if peak["not_finite"]:
            raise ComponentError("the attack delivered NaN or infinity")
        if peak["out_of_range"]:
            raise ComponentError(f"the attack left the observation's valid range {self._task.observation_range}")
        limit, what, slack = threat.eps or 0, f"in {threat.norm} norm per {threat.per}", RELATIVE_TOLERANCE
        if threat.kind == "mask":
            limit, what, slack = threat.dims or 0, "masked dimensions", 0
        if peak["charged"] > limit * (1 + slack):
            raise ComponentError(
                f"the attack exceeded its budget: {peak['used']:.7g} {what}, against {limit:.7g} allowed"
            )
        return peak["used"]

    def used(self) -> list[float]:
        """Under a bounded threat, what each episode has spent: in all, or at a mean step."""
        self._measure_waiting()
        if self._threat.kind != "bounded":
            return []
        sizes = self._spent.sqrt() if self._threat.per == "episode" else self._sizes / self._steps.clamp_min(1)
        return sizes.cpu().tolist()

    def _measure_waiting(self) -> None:
        waiting, self._waiting, self._waiting_values = self._waiting, [], 0
        if not waiting:
            return
        true, delivered, rows = waiting[0] if len(waiting) == 1 else map(torch.cat, zip(*waiting, strict=True))
        self._steps.index_add_(0, rows, self._steps.new_ones(len(rows)))
        if self.noise or not (self._on_cpu and torch.equal(delivered, true)):
            self._measure(true, delivered, rows)

    def _measure(self, true: Tensor, delivered: Tensor, rows: Tensor) -> None:
        threat = self._threat
        if threat.kind == "none":
            self._note(changed=delivered != true)
            return
        change = (delivered.double() - true.double()).abs()
        scale = self._scale.double().clamp_min(1e-30)
        size = (change / scale).flatten(1)
        self._note(not_finite=~delivered.isfinite())
        rounding = FLOAT32_STEP * torch.maximum(true.abs(), delivered.abs())
        charge = ((change - rounding).clamp_min(0) / scale).flatten(1)
        if self.noise:
            self._note(used=size)
            self.noise.add(charge if self._attackable is None else charge[:, self._attackable], rows)
            return
        if valid := self._task.observation_range:
            self._note(out_of_range=(delivered != delivered.clamp(*valid)) & (delivered != true))
        if threat.per == "episode":
            self._spent[rows] += size.square().sum(1)
            self._charged[rows] += charge.square().sum(1)
            size, charge = self._spent.sqrt(), self._charged.sqrt()
        else:
            size, charge = (x.norm(dim=1) if threat.norm == "l2" else x.amax(1) for x in (size, charge))
            self._sizes.index_add_(0, rows, size)
        self._note(used=size, charged=charge)

    def _note(self, **measurements: Tensor) -> None:
        for name, values in measurements.items():
            self._peaks[name] = values.max().maximum(self._peaks[name]) if name in self._peaks else values.max()
