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


def _by_step(values: Tensor, change: Change) -> Tensor:
    """Shaped (steps, episodes, dimensions)."""
    return values.reshape(len(change.rows) // len(change.elapsed), len(change.elapsed), -1)


def _after_earlier(values: Tensor, count: int, opening: Tensor, change: Change, account: Account) -> Tensor:
    """The steps' values, after the `count` that came before. Before an episode's start, those are `opening`."""
    steps, episodes, size = values.shape
    if account.earlier is None:
        account.earlier = values.new_zeros(count, len(account.totals["steps"]), size)
    rows, joined = change.rows[:episodes], values.new_empty(count + steps, episodes, size)
    joined[:count], joined[count:] = opening.where(change.elapsed[:, None] == 0, account.earlier[:, rows]), values
    account.earlier[:, rows] = joined[steps:]
    return joined


class Delayed(Perturbation):
    requires, sequential, numeric = ("amount",), True, False
    measures, allows = "Delay in steps", "Each value arrives late by at most that many steps"

    def measure(self, change: Change, account: Account) -> None:
        """Before an episode's start, a sensor gave its first reading, and every action was zero."""
        true, delivered, most = _by_step(change.true, change), _by_step(change.delivered, change), int(self.size)
        past = _after_earlier(true, most, true[0] * (self.acts_on == "observations"), change, account)
        ages = delivered.new_full(delivered.shape, most + 1).long()
        for age in range(most, -1, -1):
            ages.masked_fill_(past[most - age :][: len(true)] == delivered, age)
        account.note(used=ages)

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["used"] > self.size:
            raise exceeded(f"it declares a delay of {self.size:g}, and delivered a value from no step as recent")


class _Held(Perturbation):
    """Each value is the true one, or the one that was delivered last."""

    requires, sequential, numeric, limited = ("amount",), True, False, False

    def held(self, change: Change, account: Account) -> Tensor:
        """The share of the values that were held, shaped (steps, episodes)."""
        true, delivered = _by_step(change.true, change), _by_step(change.delivered, change)
        last, held = _after_earlier(delivered, 1, true[0], change, account)[:-1], delivered != true
        shares = held.sum(2).double() / (held.shape[2] if change.attackable is None else change.attackable.sum())
        account.note(used=shares, invented=held & (delivered != last))
        return shares

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["invented"]:
            raise exceeded("it may only hold the last value, and delivered another")


class Dropped(_Held):
    measures, allows = "Share of readings lost", "At that rate, a value is lost and the last one is held"

    def measure(self, change: Change, account: Account) -> None:
        account.add(change.rows, held=self.held(change, account).flatten())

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
        shares = self.held(change, account)
        elapsed = change.elapsed + shares.new_ones(shares.shape).cumsum(0) - 1
        account.note(early=(shares > 0) & (elapsed <= self.size))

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
