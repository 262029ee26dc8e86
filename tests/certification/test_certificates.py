"""Soundness of the bounds, and the certify command."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import robustbench_rl
from helpers import cli, cli_json, refusal, run
from robustbench_rl import certification
from robustbench_rl.board.doubts import doubts
from robustbench_rl.certification import bands
from robustbench_rl.certification.curve import Curve

BANDS = ["order", "dkw", "clopper-pearson"]
norm = stats.norm


def curve(returns, band="order", low=0, high=200, sigma=1.0):
    return Curve(returns, sigma=sigma, confidence=0.95, band=band, min_return=low, max_return=high)


@pytest.mark.parametrize("band", BANDS)
@pytest.mark.parametrize(
    ("distribution", "low", "high"),
    [(stats.binom(10, 0.8, loc=-20), -20, -10), (stats.bernoulli(0.97), 0, 1), (stats.beta(5, 1, -3, 8), -3, 5)],
    ids=["ties-below-zero", "win-or-lose", "continuous"],
)
def test_each_band_fails_in_no_more_than_its_share_of_trials(band, distribution, low, high):
    trials, alpha, misses = 2000, 0.1, 0
    whole = band == "clopper-pearson"
    for sample in distribution.rvs((trials, 60), random_state=0).astype(float):
        thresholds, bounds = bands.band(band, np.floor(sample) if whole else sample, alpha, low, high)
        misses += (bounds > distribution.sf(thresholds - 1e-9)).any()
    assert misses <= stats.binom(trials, alpha).ppf(0.999)
    if band == "order" and distribution.dist.name == "beta":  # with no ties, it spends its whole share
        assert misses >= stats.binom(trials, alpha).ppf(0.001)


def test_coverage_matches_closed_forms():
    for n in (1, 7, 400):  # Daniels: P(U₍ᵢ₎ ≥ c·i/n for all i) = 1 − c. Smirnov: the one-sided KS statistic.
        assert bands.coverage(0.9 * np.arange(1, n + 1) / n) == pytest.approx(0.1, abs=1e-6)
        assert bands.coverage((np.arange(1, n + 1) / n - 0.05).clip(0)) == pytest.approx(
            stats.ksone(n).cdf(0.05), abs=1e-6
        )
    assert bands.local_level(1000, 0.05) == pytest.approx(0.0012, rel=0.03)


def test_the_default_band_beats_dkw_on_continuous_returns():
    returns = 30 * stats.beta(8, 1).rvs(2000, random_state=0)
    assert curve(returns).mean(2) > curve(returns, "dkw").mean(2) + 1.5


def test_curves_by_hand():
    p = 1 - math.sqrt(math.log(40) / 200)
    assert curve([7] * 100, "dkw", low=-3, sigma=0.5).mean(0.25) == pytest.approx(-3 + 10 * norm.cdf(norm.ppf(p) - 0.5))
    wins = curve([0] * 10 + [1] * 90, "clopper-pearson", high=1)
    bound = stats.binomtest(90, 100, alternative="greater").proportion_ci(0.95).low
    assert wins.mean(0) == pytest.approx(bound)
    assert wins.median_radius(1) == pytest.approx(norm.ppf(bound))
    assert (wins.median(0.97), wins.median(0.99)) == (1, None)
    assert wins.mean_radius(0.6) == pytest.approx(norm.ppf(bound) - norm.ppf(0.6))
    assert wins.mean_radius(0.95) is None


@given(st.lists(st.integers(-5, 20), min_size=1, max_size=60), st.sampled_from(BANDS), st.floats(-4.9, 20))
def test_curves_never_rise_and_never_pass_the_sample(returns, band, target):
    found = curve(returns, band, -5, 20)
    radii = np.linspace(0, 4, 17)
    means, medians = [found.mean(r) for r in radii], [-np.inf if (m := found.median(r)) is None else m for r in radii]
    assert means == sorted(means, reverse=True) and medians == sorted(medians, reverse=True)
    assert means[-1] >= -5 and means[0] <= np.mean(returns) and medians[0] <= np.median(returns)
    if (radius := found.mean_radius(target)) is not None:
        assert found.mean(radius) >= target > found.mean(radius + 1e-6)


def test_closed_form_radii():
    one, two = norm.cdf(1), norm.cdf(2)
    assert certification.threshold_radius(sigma=0.5, target=100, threshold=200, probability=two) == pytest.approx(1)
    assert certification.threshold_radius(sigma=0.5, target=190, threshold=200, probability=0.9) is None
    soft = certification.soft_radius(sigma=2, target=10 * one - 5, mean=10 * two - 5, min_return=-5, max_return=5)
    assert soft == pytest.approx(2)
    assert certification.local_radius(sigma=2, best=two, runner_up=1 - one, low=0, high=1) == pytest.approx(3)
    with pytest.raises(robustbench_rl.InputError):
        certification.soft_radius(sigma=1, target=1, mean=7, min_return=0, max_return=5)


def test_the_certificate_approaches_the_worst_attack_from_below():
    """On `sign`, the worst attack moves the observation τ towards zero, which leaves a return of Φ((1 − τ)/σ)."""
    radii, gaps = [0, 0.5, 1, 2], []
    for episodes in (200, 20_000):
        (found,) = robustbench_rl.certify(
            task="sign", defense="smoothing", agent="threshold", radius=radii, episodes=episodes, jobs=1
        )
        gaps.append(norm.cdf(1 - np.array(radii)) - found.certified)
    assert (gaps[1] > 0).all() and (gaps[1] < gaps[0]).all() and gaps[1].max() < 0.02
    attacked = run(
        agent="threshold", defense="smoothing", attack=["pgd:eps=1,per=step", "apgd:eps=2,per=step"], episodes=5000
    )
    assert [result.mean for result in attacked] == pytest.approx(norm.cdf([0, -1]), abs=0.04)


def test_an_attacked_mean_below_its_certificate_is_flagged():
    options = {"agent": "threshold", "defense": "smoothing", "episodes": 2000}
    certificates = robustbench_rl.certify(jobs=1, **options)
    (attacked,) = run(attack="pgd:eps=1,threshold=0", **options)
    assert doubts([attacked, *certificates]) == []
    (doubt,) = doubts([attacked.scored([0.0, 0.0, 0.0, 1.0] * 500), *certificates])
    assert doubt.name == "below-certificate"


def test_stored_returns_serve_other_radii_and_are_never_mixed_with_runs():
    line = "certify --agent threshold --defense smoothing:sigma=0.5 --episodes 500 --jobs 1"
    (first,) = cli_json(line)
    assert (first["kind"], first["sigma"], first["band"], first["radii"][-1]) == ("certificate", 0.5, "order", 2.5)
    again = cli(f"{line} --radius 0.25 --target 0.5")
    assert "Reusing 1" in again.stderr and "A mean return of 0.5 is certified up to radius 0." in again.stdout
    (other,) = cli_json(f"{line} --radius 0.25")
    assert (other["radii"], other["certified"]) == ([0.25], [first["certified"][1]])
    (stored,) = robustbench_rl.load_results()
    assert (stored.radii, stored.certified) == (first["radii"], first["certified"])
    (result,) = run(agent="threshold", defense="smoothing:sigma=0.5", attack="none", episodes=500)
    assert (result.kind, result.returns) == ("run", first["returns"])


def test_without_a_floor_only_the_median_is_certified():
    (found,) = cli_json("certify --agent homing --defense smoothing:sigma=0.1+ema --radius 0 --radius 9 --jobs 1")
    assert found["certified"] is None
    assert min(found["returns"]) < found["certified_median"][0] < np.median(found["returns"])
    assert found["certified_median"][1] is None


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--agent homing", "needs smoothing"),
        ("--agent homing --defense ema+smoothing:sigma=0.1", "does not start with"),
        ("--defense camp:smooth=false", "does not start with"),
        ("--defense camp --protocol paper", "strict protocol"),
        ("--defense camp --attack pgd", "takes no attack"),
        ("--defense camp --radius -1", "radius"),
        ("--defense camp --confidence 95", "confidence"),
        ("--defense camp --target 0", "above the floor"),
        ("--defense camp --sigma 0.3", "sigma key"),
        ("--defense smoothing:sigma=0", "greater than 0"),
        ("--agent homing --defense smoothing", "needs a value for sigma"),
        ("--agent homing --defense smoothing:sigma=0.1 --band clopper-pearson", "lowest and a highest"),
        ("--returns r.txt", "sigma"),
        ("--returns r.txt --sigma 1 --defense camp", "certified alone"),
        ("--returns r.txt --sigma 1 --min-return 0 --max-return 9 --band clopper-pearson", "whole-number"),
    ],
)
def test_what_the_theorem_does_not_cover_is_refused(flags, reason):
    Path("r.txt").write_text("1.5\n2\n")
    assert reason in refusal(f"certify {flags}")
