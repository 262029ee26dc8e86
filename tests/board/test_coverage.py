"""Intervals hold the true mean as often as they say, although failures are rare, and stay narrow enough to use."""

import numpy as np
import pytest
from scipy import stats

from robustbench_rl.estimates import UNLIMITED, Limits, return_interval

SCALES = [(Limits(0, 100), None), (UNLIMITED, (0, 100))]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("episodes", [20, 50, 100])
@pytest.mark.parametrize("rate", [0.01, 1 / 25, 0.1, 0.5, 0.96])
def test_a_policy_that_sometimes_falls_is_covered(scale, episodes, rate):
    """The chance of each number of falls is binomial, so the coverage is exact."""
    truth, covered = 90 * (1 - rate) + 2 * rate, 0
    for falls in range(episodes + 1):
        low, high = return_interval([2.0] * falls + [90.0] * (episodes - falls), *scale)
        covered += stats.binom.pmf(falls, episodes, rate) * (low <= truth <= high)
    assert covered >= 0.93


@pytest.mark.parametrize("episodes", [20, 50])
@pytest.mark.parametrize("usual", [50, 100, 130])
def test_so_is_one_whose_returns_vary_between_its_falls(episodes, usual):
    rng = np.random.default_rng(0)
    samples = np.where(rng.random((1_000, episodes)) < 1 / 25, 0, rng.normal(usual, 3, (1_000, episodes)))
    intervals = np.array([return_interval(each, UNLIMITED, (0, 100)) for each in samples.tolist()])
    assert np.mean((intervals[:, 0] <= 0.96 * usual) & (0.96 * usual <= intervals[:, 1])) >= 0.93


@pytest.mark.parametrize("usual", [10, 50, 100, 130, 300])
@pytest.mark.parametrize("spread", [0, 5])
def test_a_victim_that_never_fails_gets_a_narrow_interval(usual, spread):
    low, high = return_interval([usual - spread, usual + spread] * 25, UNLIMITED, (0, 100))
    assert low < usual <= high and high - low <= 8


def test_no_failure_in_a_run_gives_clopper_and_pearsons_bound():
    exact = stats.binomtest(50, 50, alternative="greater").proportion_ci()
    assert return_interval([1.0] * 50, Limits(0, 1), None) == pytest.approx(tuple(exact))


def test_with_neither_bounds_nor_references_it_is_students():
    returns = [*np.random.default_rng(0).normal(size=12)]
    assert return_interval(returns, UNLIMITED, None) == pytest.approx(
        stats.ttest_1samp(returns, 0).confidence_interval()
    )
    assert return_interval([3.0], Limits(0, 9), None) is None
