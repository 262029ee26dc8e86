"""The kinds of perturbation. Each says what it acts on, describes itself, and measures and checks its own size.

Tables and pages read the descriptions, so this imports no torch. The measurements use only the methods of tensors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from robustbench_rl.errors import ComponentError
from robustbench_rl.estimates import Estimate

if TYPE_CHECKING:
    from torch import Tensor

Place = Literal["observations", "actions", "physics"]

# The rounding tolerance. Each dimension is forgiven one float32 step at the value's size, which is what adding
# a perturbation to it can cost. The norm of what remains may exceed eps by RELATIVE_TOLERANCE.
FLOAT32_STEP = 2.0**-23
RELATIVE_TOLERANCE = 1e-5

# For Gaussian noise, all in units of the declared standard deviation.
IMPOSSIBLE_DRAW = 8.0  # one Gaussian draw in 10¹⁵ is larger, however the draws are correlated
FAR_MORE = 2.0  # a dimension's root mean square must pass this too, which spares noise that only has heavy tails
DOUBTFUL = 4.0  # a root mean square that is significant even if every value comes from one draw
NOTABLE = 1.1  # a smaller excess is not flagged, however sure it is
LEVEL = 1e-6

_LABEL_UNITS = {"raw": "", "std": ", in dataset stds", "policy-std": ", in each policy's own stds"}
_RULE_UNITS = {"raw": "", "std": ", in standard deviations of the dataset", "policy-std": ", in the policy's own scale"}


@dataclass(frozen=True, kw_only=True)
class Change:
    """What was delivered in place of the true values, at one step or at several. `rows` says in which episodes."""

    rows: Tensor
    true: Tensor
    delivered: Tensor
    mask: Tensor | None
    scale: Tensor
    valid_range: tuple[float, float] | None
    attackable: Tensor | None
    elapsed: Tensor
    """Only for a `sequential` kind, whose steps all have the same episodes: how far each was at the first step."""

    def sizes(self) -> tuple[Tensor, Tensor]:
        """Each dimension's change in the threat's units, and the same less what rounding may have added."""
        change, scale = (self.delivered.double() - self.true.double()).abs(), self.scale.double().clamp_min(1e-30)
        rounding = FLOAT32_STEP * self.true.abs().maximum(self.delivered.abs())
        return (change / scale).flatten(1), ((change - rounding).clamp_min(0) / scale).flatten(1)


class Account:
    """The measurements of one batch, by name. They stay on the device until they are read."""

    def __init__(self, zeros: Tensor) -> None:
        """`zeros` has a number for each episode."""
        self.totals: defaultdict[str, Tensor] = defaultdict(zeros.clone)
        """Sums over each episode."""
        self.overall: defaultdict[str, Tensor] = defaultdict(lambda: zeros.new_zeros(()))
        """Sums over all episodes."""
        self.peaks: dict[str, Tensor] = {}
        """The largest values so far. The one named `used` is recorded in results."""
        self.earlier: Tensor | None = None
        """For a `sequential` kind: the last few steps' values, shaped (steps, episodes, dimensions)."""

    def add(self, rows: Tensor, **measurements: Tensor) -> None:
        for name, values in measurements.items():
            self.totals[name].index_add_(0, rows, values)

    def note(self, **measurements: Tensor) -> None:
        for name, values in measurements.items():
            self.peaks[name] = values.max().maximum(self.peaks[name]) if name in self.peaks else values.max()


@dataclass(frozen=True, kw_only=True)
class Perturbation:
    """One kind of perturbation, at one size. `Threat.perturbation` makes it."""

    places: ClassVar[tuple[Place, ...]] = ("observations", "actions")
    """What it can act on."""
    requires: ClassVar[tuple[str, ...]] = ()
    """The fields that a threat of this kind must set. The first is its size."""
    limited: ClassVar[bool] = True
    """Whether its size is a limit that no measurement may pass."""
    masks: ClassVar[bool] = False
    """Whether its attacks return `kit.Masked`, and not frames."""
    numeric: ClassVar[bool] = True
    """Whether it computes with actions, so that they must be continuous."""
    sequential: ClassVar[bool] = False
    """Whether a step's measurement depends on earlier steps."""
    measures: ClassVar[str]
    allows: ClassVar[str]
    """These two start the `label` and the `rule`, where neither depends on more than the kind."""

    size: float
    norm: str | None
    per: str
    units: str
    acts_on: Place
    scope: str

    @property
    def label(self) -> str:
        """What its size is, for an axis."""
        return self.measures + self._ending(_LABEL_UNITS)

    @property
    def rule(self) -> str:
        """What it allows, in a sentence."""
        return f"{self.allows}{self._ending(_RULE_UNITS)}."

    def _ending(self, units: Mapping[str, str]) -> str:
        return units[self.units] + (f", {self.scope}" if self.scope else "")

    def radius(self, account: Account, rows: Tensor) -> Tensor:
        """For each episode, the size that is allowed now."""
        return account.totals["steps"].new_full(rows.shape, self.size)

    def measure(self, change: Change, account: Account) -> None:
        raise NotImplementedError

    def check(self, peak: Mapping[str, float]) -> None:
        """Raise `ComponentError` if the account's peaks show a breach."""

    def doubts(self, account: Account) -> set[str]:
        """Once the episodes are over: the flags to raise, for what only all of them together show."""
        return set()

    def used(self, account: Account) -> list[float]:
        """What each episode has spent, where that has a meaning."""
        return []


class Unchanged(Perturbation):
    label, rule = "Size", "Nothing is changed."

    def measure(self, change: Change, account: Account) -> None:
        account.note(changed=change.delivered != change.true)

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["changed"]:
            raise exceeded("it changed an observation, and declares no threat")


class Hidden(Perturbation):
    requires, masks, places = ("dims",), True, ("observations",)
    measures, allows = "Hidden dimensions", "As many as dims dimensions of the observation read zero"

    def measure(self, change: Change, account: Account) -> None:
        assert change.mask is not None
        account.note(used=change.mask.flatten(1).sum(1))

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["used"] > self.size:
            raise exceeded(f"{peak['used']:.7g} masked dimensions, against {self.size:.7g} allowed")


class Bounded(Perturbation):
    requires = ("eps", "norm")

    @property
    def label(self) -> str:
        return f"{'ℓ₂' if self.norm == 'l2' else 'ℓ∞'} budget per {self.per}{self._ending(_LABEL_UNITS)}"

    @property
    def rule(self) -> str:
        if self.norm == "linf":
            return f"No dimension changes by more than ε at a step (ℓ∞){self._ending(_RULE_UNITS)}."
        what = "Each step's change has" if self.per == "step" else "All of an episode's changes together have"
        return f"{what} a length of at most ε (ℓ₂){self._ending(_RULE_UNITS)}."

    def radius(self, account: Account, rows: Tensor) -> Tensor:
        if self.per == "step":
            return super().radius(account, rows)
        return (self.size**2 - account.totals["spent"][rows]).clamp_min(0).sqrt()

    def measure(self, change: Change, account: Account) -> None:
        (size, charge), delivered = change.sizes(), change.delivered
        if valid := change.valid_range:
            account.note(out_of_range=(delivered != delivered.clamp(*valid)) & (delivered != change.true))
        if self.per == "episode":
            account.add(change.rows, spent=size.square().sum(1), charged=charge.square().sum(1))
            size, charge = account.totals["spent"].sqrt(), account.totals["charged"].sqrt()
        else:
            size, charge = (x.norm(dim=1) if self.norm == "l2" else x.amax(1) for x in (size, charge))
            account.add(change.rows, sizes=size)
        account.note(used=size, charged=charge)

    def check(self, peak: Mapping[str, float]) -> None:
        if peak["charged"] > self.size * (1 + RELATIVE_TOLERANCE):
            raise exceeded(f"{peak['used']:.7g} in {self.norm} norm per {self.per}, against {self.size:.7g} allowed")

    def used(self, account: Account) -> list[float]:
        """In all, or at a mean step."""
        totals = account.totals
        sizes = totals["spent"].sqrt() if self.per == "episode" else totals["sizes"] / totals["steps"].clamp_min(1)
        return sizes.cpu().tolist()


class Noise(Perturbation):
    """It has no bound, so it is held to its standard deviation by the sums of its squares."""

    requires, limited = ("eps",), False
    measures, allows = "Noise std", "The standard deviation is ε"

    def measure(self, change: Change, account: Account) -> None:
        size, charge = change.sizes()
        charge = charge if change.attackable is None else charge[:, change.attackable]
        squares = charge.square()
        account.note(used=size, charged=charge)
        account.add(change.rows, surplus=squares.mean(1) - self.size**2)
        account.overall["squares"] = account.overall["squares"] + squares.sum(0)
        account.overall["frames"] += len(squares)

    def doubts(self, account: Account) -> set[str]:
        """Noise that is significantly too large is flagged. This raises if it cannot be what was declared."""
        if not account.peaks:
            return set()
        std, variances = self.size, (account.overall["squares"] / account.overall["frames"]).cpu()
        worst, overall = float(variances.max().sqrt()), float(variances.mean().sqrt())
        if float(account.peaks["charged"]) > IMPOSSIBLE_DRAW * std and worst > FAR_MORE * std:
            raise exceeded(
                f"it declares Gaussian noise of std {std:.7g}, "
                f"and its changes to one dimension have a root mean square of {worst:.3g}"
            )
        if overall <= NOTABLE * std:
            return set()
        surplus = account.totals["surplus"].cpu().tolist()  # episodes are the samples, as a draw may be held for one
        significant = overall > DOUBTFUL * std or (len(surplus) > 1 and Estimate(surplus).is_positive(LEVEL))
        return {"noise-above-threat"} if significant else set()


def exceeded(how: str) -> ComponentError:
    return ComponentError(f"the attack exceeded its budget: {how}")
