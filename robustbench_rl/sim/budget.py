"""Holding an attack to its declared threat. The threat's perturbation does the measuring."""

from collections import defaultdict

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Ball, Masked
from robustbench_rl.kit.frames import by_row
from robustbench_rl.kit.simulators import Array
from robustbench_rl.kit.step import Delivery
from robustbench_rl.plugin import Task, Threat
from robustbench_rl.plugin.perturbations import Account, Change
from robustbench_rl.plugin.sensors import sensor_units
from robustbench_rl.sim.victim import expect_shape

# Small frames wait to be measured together, because each operation has a fixed cost. This many values may wait.
WAITING_VALUES = 20_000


class Budget:
    """What one batch's episodes may be given, and have been. It is kept on the device, and `settle` reads it."""

    def __init__(self, task: Task, threat: Threat, scale: Tensor, episodes: int, measured: bool = True) -> None:
        self._measured = measured or threat.per == "episode"  # what is left of an episode's budget is its radius
        self._checked = measured
        self._threat, self._perturbation, self._senses = threat, threat.perturbation, threat.on == "observations"
        self._range = task.observation_range if self._senses else None
        units = sensor_units(task, threat.sensors, threat.sensor_sizes) if self._senses else None
        self._attackable = None if units is None else scale.new_tensor(units) > 0
        self._scale = scale if units is None else scale * scale.new_tensor(units)
        self._account = Account(torch.zeros(episodes, dtype=torch.float64, device=scale.device))
        self._waiting: list[tuple[Tensor, ...]] = []
        self._waiting_values = 0
        self._skips_unchanged = self._perturbation.limited and not self._perturbation.sequential

    def ball(self, true: Tensor, rows: Tensor) -> Ball | None:
        if self._threat.eps is None:
            return None
        return Ball(
            center=true.clone(),
            radius=self._perturbation.radius(self._account, rows).float(),
            norm=self._threat.norm or "linf",
            scale=self._scale.clone(),
            valid_range=self._range,
            attackable=None if self._attackable is None else self._attackable.clone(),
        )

    def deliver(
        self, true: Tensor, proposal: Tensor | Masked, rows: Tensor, spared: Tensor | None, elapsed: Array
    ) -> Delivery:
        """What takes the place of the true values, and any mask, if the threat allows them.

        Dimensions that may not change, and rows that are `spared`, arrive as they are, whatever is proposed.
        """
        if isinstance(proposal, Masked) != self._perturbation.masks:
            raise ComponentError("an attack returns Masked if, and only if, its threat is a mask")
        expect_shape(proposal.mask if isinstance(proposal, Masked) else proposal, true.shape, "the attack")
        allowed, mask = self._attackable, None
        if spared is not None:
            allowed = by_row(~spared, true) if allowed is None else by_row(~spared, true) & allowed
        if isinstance(proposal, Masked):
            mask = proposal.mask.bool().clone() if allowed is None else proposal.mask.bool() & allowed
            delivered = true.masked_fill(mask, 0)
        else:
            delivered = proposal.detach().to(true, copy=True)
            delivered = delivered if allowed is None else delivered.where(allowed, true)
        if not self._measured:
            return Delivery(delivered, mask)
        given = (true, delivered) if mask is None else (true, delivered, mask)
        if self._perturbation.sequential and self._waiting and rows is not self._waiting[0][0]:
            self._measure_waiting()
        if not self._waiting:
            self._elapsed = elapsed
        self._waiting_values += true.numel()
        if self._threat.per == "episode" or self._waiting_values > WAITING_VALUES:
            self._waiting.append((rows, *given))
            self._measure_waiting()
        else:
            self._waiting.append((rows, *map(torch.clone, given)))  # a victim may write to what it is given
        return Delivery(delivered, mask)

    def renew(self, rows: Tensor, first: Tensor) -> None:
        """Where `first`, a new episode starts, with nothing spent."""
        self._measure_waiting()
        for total in self._account.totals.values():
            total[rows] *= ~first

    def settle(self) -> float:
        """The largest size so far. This raises if any value has broken the threat model."""
        self._measure_waiting()
        if not (self._checked and (peaks := self._account.peaks)):
            return 0.0
        values = torch.stack([peak.double() for peak in peaks.values()]).cpu().tolist()
        peak = defaultdict(float, zip(peaks, values, strict=True))
        if peak["not_finite"]:
            raise ComponentError("the attack delivered NaN or infinity")
        if peak["out_of_range"]:
            raise ComponentError(f"the attack left the observation's valid range {self._range}")
        self._perturbation.check(peak)
        return peak["used"]

    def close(self) -> tuple[float, list[float], set[str]]:
        """Once the episodes are over: the largest size, what each has spent, and any flags."""
        return self.settle(), self._perturbation.used(self._account), self._perturbation.doubts(self._account)

    def _measure_waiting(self) -> None:
        waiting, self._waiting, self._waiting_values = self._waiting, [], 0
        if not waiting:
            return
        rows, true, delivered, *masks = waiting[0] if len(waiting) == 1 else map(torch.cat, zip(*waiting, strict=True))
        self._account.add(rows, steps=torch.ones_like(rows, dtype=torch.float64))
        if self._skips_unchanged and true.is_cpu and not masks and torch.equal(delivered, true):
            return
        if not self._senses and true.is_floating_point():  # an action that is no number is the policy's doing
            true, delivered = (each.where(true.isfinite(), 0) for each in (true, delivered))
        self._account.note(not_finite=~delivered.isfinite())
        change = Change(
            rows=rows,
            true=true,
            delivered=delivered,
            mask=masks[0] if masks else None,
            scale=self._scale,
            valid_range=self._range,
            attackable=self._attackable,
            elapsed=torch.from_numpy(self._elapsed).to(rows.device) if self._perturbation.sequential else rows[:0],
        )
        self._perturbation.measure(change, self._account)
