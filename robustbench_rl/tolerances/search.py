"""Which sizes of a fault to try next, and what those that were tried show.

The whole range is scanned before the first harm is narrowed down, because harm need not rise with size.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, count, islice, product, takewhile

from robustbench_rl.estimates import Estimate
from robustbench_rl.tolerances.axes import SIGNS, Axis

PRECISION, ROUGH = 0.05, 0.2
"""How narrow a bracket must be. The second will do where the losses at its ends cannot be told apart."""
SMALLEST = 1e-7  # of the range
SURE = 0.01  # the level at which harm is taken for real, though a larger size does less


@dataclass(frozen=True)
class Loss:
    """What a fault cost in each episode, against the same start with no fault."""

    losses: Estimate
    allowed: float

    @property
    def too_much(self) -> bool:
        return self.losses.mean > self.allowed * (1 + 1e-9)

    def surely_too_much(self, level: float = SURE) -> bool:
        excess = Estimate([loss - self.allowed for loss in self.losses.values])
        return self.too_much and (not excess.freedom or excess.is_positive(level))

    def eases_to(self, other: "Loss") -> bool:
        """Whether this is too much, and the other is clearly less: far less, if it is still too much."""
        gap = 2 * self.allowed if other.too_much else self.allowed / 2
        return self.surely_too_much() and Loss(self.losses.minus(other.losses), gap).surely_too_much()


@dataclass(eq=False)
class SizeSearch:
    axis: Axis
    reach: float
    """The largest distance to try."""
    losses: dict[float, Loss] = field(default_factory=dict)
    signs: dict[float, int] = field(default_factory=dict)
    """At each distance, the sign that did more harm."""
    errors: dict[float, str] = field(default_factory=dict)
    """Why a distance could not be played. It counts as one that does too much harm."""
    harmful: defaultdict[float, list[int]] = field(default_factory=lambda: defaultdict(list))
    """At each distance, the signs that did too much harm."""

    def record(self, distance: float, sign: int, outcome: Loss | str) -> None:
        self.harmful[distance] += [sign] * (isinstance(outcome, str) or outcome.too_much)
        if isinstance(outcome, str):
            self.errors[distance] = outcome
        elif distance not in self.losses or outcome.losses.mean > self.losses[distance].losses.mean:
            self.losses[distance], self.signs[distance] = outcome, sign

    def wanted(self) -> list[tuple[float, int]]:
        """The distances to try next, each with a sign. There are none once the search is over."""
        held, broke = self.bracket()
        if not self.harmful:
            return [*product(islice(self.steps(), 7 if self.axis.relative else 5), SIGNS[self.axis.direction])]
        if broke is None:
            return []
        if not held:
            return [*product(islice((each for each in self.steps() if each < broke), 1), self.harmful[broke])]
        middle = self.rounded(math.sqrt(held * broke))
        blurred = broke in self.losses and not self.losses[broke].losses.minus(self.losses[held].losses).is_positive(
            SURE
        )
        close = broke - held <= (ROUGH if blurred else PRECISION) * min(held, abs(self.axis.value(held, self.sign)))
        return [] if close or not held < middle < broke else [*product([middle], self.harmful[broke])]

    def steps(self) -> Iterator[float]:
        """The reach, and then 3, 1, 0.3 and so on, so that other victims' curves have the same sizes."""
        yield self.reach
        falling = (float(f"{digit}e{power}") for power in count(int(math.log10(self.reach)), -1) for digit in (3, 1))
        least = 1 if self.axis.size.whole else SMALLEST * self.reach
        yield from (each for each in takewhile(lambda each: each >= least, falling) if 1.4 * each < self.reach)

    def rounded(self, distance: float) -> float:
        return round(distance) if self.axis.size.whole else float(f"{distance:.3g}")

    def bracket(self) -> tuple[float, float | None]:
        """The largest distance below the first harm, or 0, and the one at which that harm was seen.

        Harm that may be chance is passed over, unless every larger distance does harm too, up to one where it is sure.
        """
        tried = sorted({*self.losses, *self.errors})
        sure = next((each for each in tried if each in self.errors or self.losses[each].surely_too_much()), math.inf)
        held = max((each for each in tried if each < sure and not self.losses[each].too_much), default=0)
        return held, next((each for each in tried if each > held), None)

    @property
    def sign(self) -> int:
        """The one that harms first."""
        held, broke = self.bracket()
        return self.harmful[broke][0] if broke in self.errors else self.signs[broke or held]

    def easing(self) -> tuple[float, float] | None:
        """The two distances between which harm falls most, if it clearly does."""
        losses = self.losses
        pairs = [(near, far) for near, far in combinations(sorted(losses), 2) if losses[near].eases_to(losses[far])]
        return max(pairs, key=lambda pair: losses[pair[0]].losses.mean - losses[pair[1]].losses.mean, default=None)
