"""The kinds of perturbation whose size is no norm of the change: late, held and scaled values, and forces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from robustbench_rl.estimates import Estimate
from robustbench_rl.plugin.perturbations import (
    FLOAT32_STEP,
    LEVEL,
    NOTABLE,
    RELATIVE_TOLERANCE,
    Account,
    Change,
    Perturbation,
    exceeded,
)
from robustbench_rl.plugin.physics import FACTORS

if TYPE_CHECKING:
    from torch import Tensor


def _remembered(name: str, change: Change, account: Account, *shape: int) -> Tensor:
    """A tensor with a row for each episode of the batch, which is kept from step to step."""
    if name not in account.kept:
        account.kept[name] = change.true.new_zeros(len(account.totals["steps"]), *shape)
    return account.kept[name]


class Delayed(Perturbation):
    requires, sequential, numeric = ("amount",), True, False
    measures, allows = "Delay in steps", "Each value arrives late by at most that many steps"

    def measure(self, change: Change, account: Account) -> None:
        """Before an episode's start, a sensor gave its first reading, and every action was zero."""
        assert change.elapsed is not None
        true, delivered = (each.reshape(len(each), 1, -1) for each in (change.true, change.delivered))
        kept = _remembered("past", change, account, int(self.size) + 1, true.shape[2])
        before = true * (self.acts_on == "observations")
        past = before.where(change.elapsed[:, None, None] == 0, kept[change.rows]).roll(1, 1)
        past[:, :1] = true
        kept[change.rows] = past
        account.note(used=(past != delivered).cumprod(1).sum(1))

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["used"] > self.size:
            raise exceeded(f"it declares a delay of {self.size:g}, and delivered a value from no step as recent")


class _Held(Perturbation):
    """Each value is the true one, or the one that was delivered last."""

    requires, sequential, numeric, limited = ("amount",), True, False, False

    def held(self, change: Change, account: Account) -> Tensor:
        """Where values were held, with a row for each episode."""
        assert change.elapsed is not None
        true, delivered = (each.reshape(len(each), -1) for each in (change.true, change.delivered))
        last, held = _remembered("last", change, account, true.shape[1]), delivered != true
        account.note(invented=held & ((delivered != last[change.rows]) | (change.elapsed[:, None] == 0)))
        last[change.rows] = delivered
        held = (held if change.attackable is None else held[:, change.attackable]).double()
        account.note(used=held.mean(1))
        return held

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["invented"]:
            raise exceeded("it may only hold the last value, and delivered another")


class Dropped(_Held):
    measures, allows = "Share of readings lost", "At that rate, a value is lost and the last one is held"

    def measure(self, change: Change, account: Account) -> None:
        account.add(change.rows, held=self.held(change, account).mean(1))

    def doubts(self, account: Account) -> set[str]:
        """Episodes are the samples, as one draw may serve several steps or sensors."""
        rates = (account.totals["held"] / account.totals["steps"].clamp_min(1)).cpu()
        if not self.size and rates.any():
            raise exceeded("it held a value, and declares a rate of 0")
        excess = len(rates) > 1 and Estimate((rates - NOTABLE * self.size).tolist()).is_positive(LEVEL)
        return {"noise-above-threat"} if excess else set()


class Frozen(_Held):
    measures, allows = "Steps before it sticks", "After that many steps, a value may stay as it was"

    def measure(self, change: Change, account: Account) -> None:
        assert change.elapsed is not None
        account.note(early=self.held(change, account).any(1) & (change.elapsed <= self.size))

    def check(self, peak: Mapping[str, float]) -> None:
        super().check(peak)
        if peak["early"]:
            raise exceeded(f"it held a value within the first {self.size:g} steps")


class Scaled(Perturbation):
    requires, places = ("amount",), ("observations", "actions", "physics")
    measures, allows = "Relative change", "No value changes by more than that share of itself"

    def measure(self, change: Change, account: Account) -> None:
        true, delivered = change.true.double(), change.delivered.double()
        size, whole = (delivered - true).abs(), true.abs().clamp_min(1e-30)
        account.note(used=size / whole, charged=(size - 2 * FLOAT32_STEP * delivered.abs()) / whole)

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["charged"] > self.size * (1 + RELATIVE_TOLERANCE):
            raise exceeded(f"a value changed by {peak['used']:.7g} times itself, against {self.size:.7g} allowed")


class Pushed(Perturbation):
    requires, places = ("amount",), ("physics",)
    measures, allows = "Force in newtons", "A force of at most that size acts on the robot"

    def measure(self, change: Change, account: Account) -> None:
        added = change.delivered - change.true
        account.note(used=added[:, FACTORS:].norm(dim=1), other=added[:, :FACTORS] != 0)

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["other"]:
            raise exceeded("it declares a force, and changed one of the factors")
        if peak["used"] > self.size * (1 + RELATIVE_TOLERANCE):
            raise exceeded(f"a force of {peak['used']:.7g}, against {self.size:.7g} allowed")


class Other(Perturbation):
    """Nothing but its place and its sensors binds it."""

    requires, places, limited, numeric = ("amount",), Scaled.places, False, False
    measures, allows = "Size", "The fault is of its own kind, so its size is not checked"

    def measure(self, change: Change, account: Account) -> None:
        account.note(used=(change.delivered.double() - change.true.double()).abs())


class Chained(Perturbation):
    """It only describes. Each link has its own perturbation, which measures it."""

    limited, places = False, Scaled.places
    label, rule = "Size", "Its links act first to last, each within its own threat."
