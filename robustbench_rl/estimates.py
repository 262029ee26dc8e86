"""Means with their intervals, and which differences between them are more than noise.

Every command imports this, so SciPy is imported only where it is used.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean
from typing import NamedTuple

from robustbench_rl.grouping import grouped

LEVEL = 0.05
NO_KNOWN_FAILURE = (
    "The task has no lowest return and no references, "
    "so intervals cannot allow for a failure too rare to have been seen."
)


@cache
def critical(freedom: int, level: float = LEVEL) -> float:
    """Student's t for a two-sided test."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - level / 2)) if freedom > 0 else math.inf


class Limits(NamedTuple):
    """What no value can pass, where that is known."""

    low: float | None = None
    high: float | None = None

    def holding(self, values: Sequence[float]) -> Limits:
        """Without an end that these values show to be false."""
        low, high = self
        return Limits(
            None if low is None or min(values, default=low) < low else low,
            None if high is None or max(values, default=high) > high else high,
        )

    def clip(self, interval: tuple[float, float]) -> tuple[float, float]:
        """The true mean is within the limits, so this loses no confidence."""
        low, high = interval
        return low if self.low is None else max(low, self.low), high if self.high is None else min(high, self.high)


UNLIMITED = Limits()


def extremes(limits: Limits, references: tuple[float, float] | None) -> Limits:
    """What a failure and a success return: the task's references, or else its bounds."""
    return Limits(*references) if references else limits


@dataclass(frozen=True, eq=False)
class Estimate:
    values: Sequence[float]
    """Episodes' returns or, with several training seeds, each seed's mean."""
    pairing: Hashable = None
    """Two estimates with the same one, unless it is None, come from the same starts, in the same order."""
    limits: Limits = UNLIMITED
    sources: Sequence[Estimate] = ()
    """Where the values are not independent: a sample for each source of chance in their mean."""
    extremes: Limits = UNLIMITED
    """What an episode too rare to have been seen may return. The interval allows for each end that is known."""
    episodes: int = 0
    """How many starts were played, where that is not the number of values."""

    @cached_property
    def mean(self) -> float:
        return fmean(self.values)

    @cached_property
    def error(self) -> float:
        """The mean's standard error. One value has an unknown one."""
        if self.sources:
            return math.hypot(*(source.error for source in self.sources))
        count = len(self.values)
        return math.dist(self.values, [self.mean] * count) / math.sqrt(count * (count - 1)) if count > 1 else math.inf

    @property
    def freedom(self) -> int:
        return min((source.freedom for source in self.sources), default=len(self.values) - 1)

    @property
    def margin(self) -> float | None:
        """Student's margin at 95%, from the spread that was seen. Each source counts with its own t."""
        if self.sources:
            return math.hypot(*(source.margin or 0 for source in self.sources))
        return critical(self.freedom) * self.error if self.freedom else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval for the mean, within the limits. One value gives none.

        Each side joins two errors in quadrature: Student's margin, and how far the mean would move if the largest
        share of episodes that a sample misses 5% of the time lay at that side's extreme.
        """
        if (margin := self.margin) is None:
            return None
        low, high = self.extremes
        unseen = 1 - LEVEL ** (1 / (self.episodes or len(self.values)))
        farthest = math.inf if low is None or high is None else high - low
        fall = 0 if low is None else min(self.mean - min(low, *self.values), farthest)
        rise = 0 if high is None else min(max(high, *self.values) - self.mean, farthest)
        down, up = (math.hypot(margin, unseen * distance) for distance in (fall, rise))
        return self.limits.holding([self.mean]).clip((self.mean - down, self.mean + up))

    @property
    def ends(self) -> tuple[float, float]:
        """The interval or, where there is none, the mean twice."""
        return self.interval or (self.mean, self.mean)

    def within_noise_of(self, other: Estimate) -> bool:
        """Whether their intervals overlap. One that has no interval cannot be told from any other."""
        if not (self.interval and other.interval):
            return True
        return self.interval[0] <= other.interval[1] and other.interval[0] <= self.interval[1]

    def is_positive(self, level: float = LEVEL) -> bool:
        """Whether a one-sided t-test finds the mean above zero."""
        return self.mean > 0 and self.mean > critical(self.freedom, 2 * level) * self.error

    def exceeds(self, other: Estimate, level: float = LEVEL) -> bool:
        """Whether a one-sided t-test finds this mean above the other: paired if they pair, and else Welch's."""
        if self.pairs_with(other):
            return self.minus(other).is_positive(level)
        if not (self.freedom and other.freedom):
            return False
        error = math.hypot(self.error, other.error)
        freedom = error**4 / sum(each.error**4 / each.freedom for each in (self, other)) if error**4 else 1
        return self.mean - other.mean > critical(max(1, int(freedom)), 2 * level) * error

    def pairs_with(self, other: Estimate) -> bool:
        return self.pairing is not None and self.pairing == other.pairing

    def minus(self, other: Estimate) -> Estimate:
        """The differences, episode by episode, as far as both go."""
        return Estimate([one - another for one, another in zip(self.values, other.values, strict=False)])


def signed_rank_p(differences: Sequence[float]) -> float:
    """Wilcoxon's two-sided p-value, for paired differences that are not zero."""
    if not differences:
        return 1.0
    from scipy.stats import wilcoxon

    # With ties, the exact distribution errs towards agreement.
    return float(wilcoxon(differences, method="exact" if len(differences) <= 50 else "approx").pvalue)


def clustered(values: Sequence[float], labels: Sequence[Hashable]) -> Estimate:
    """One draw for each label, where values that share a label are not independent. Its error is cluster-robust."""
    mean, groups = fmean(values), grouped(range(len(values)), labels.__getitem__).values()
    weight = len(groups) / len(values)
    return Estimate([mean + weight * sum(values[i] - mean for i in group) for group in groups])


def return_interval(
    returns: Sequence[float], limits: Limits, references: tuple[float, float] | None
) -> tuple[float, float] | None:
    """The 95% interval for a cell's mean return. `references` are the returns that score 0 and 100."""
    return Estimate(returns, limits=limits.holding(returns), extremes=extremes(limits, references)).interval
