import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import robustbench_rl
from helpers import score
from made_up import result, stored
from robustbench_rl.estimates import Estimate
from robustbench_rl.publishing import agreement
from robustbench_rl.publishing.plausibility import implausible


def verdict(edited, **options):
    shutil.rmtree("edited", ignore_errors=True)
    (found,) = robustbench_rl.verify(stored([edited], "edited"), jobs=1, quiet=True, trust=True, **options)
    return found


def raised(original, episode, by):
    return original.scored([value + by * (i == episode) for i, value in enumerate(original.returns)])


def test_one_slightly_changed_return_disagrees_where_the_arithmetic_is_the_same():
    honest = score(agent="homing", attack="gaussian:eps=0.1", episodes=8)
    assert (verdict(honest).status, verdict(honest).reason, verdict(honest, episodes=2).episodes) == ("agrees", None, 2)
    changed = raised(honest, 3, 1e-4)
    assert verdict(changed).status == "disagrees" and "episode 4" in verdict(changed).reason
    earlier = honest.provenance.versions | {"robustbench-rl": "0.0.1"}
    for rounded in (changed.noting(versions=earlier), changed.noting(device="cuda"), changed.updated(format=1)):
        assert verdict(rounded).status == "agrees" and "1 of 8 returns differ" in verdict(rounded).reason


def test_with_discrete_actions_a_close_decision_may_differ_and_a_shift_may_not(monkeypatch):
    """The policy's threshold is the first episode's first angle, so a rounding error of 1e-8 turns that episode."""
    angle = float(gymnasium.make("CartPole-v1").reset(seed=0)[0][2])
    Path("close.py").write_text(
        "import os, torch\n"
        "def make(*spaces):\n"
        f"    edge = {angle!r} + float(os.environ['ROUNDING'])\n"
        "    return lambda x: torch.stack([edge - x[:, 2].double(), x[:, 2].double() - edge], 1).float()\n"
    )
    options = {"task": "gym:id=CartPole-v1", "agent": "python:factory=close.py:make", "episodes": 10}
    monkeypatch.setenv("ROUNDING", "1e-8")
    theirs = score(**options, out="theirs")
    monkeypatch.setenv("ROUNDING", "-1e-8")
    ours = score(**options)
    theirs = ours.scored(theirs.returns)
    assert agreement.changed(theirs.returns, ours.returns) == [0]
    honest = verdict(theirs)
    assert honest.status == "agrees" and "1 of 10 returns differ" in honest.reason
    assert verdict(ours.scored([value + 5 for value in ours.returns])).status == "disagrees"


@pytest.mark.parametrize("falls", [0, 0.04, 0.3])
def test_honest_reruns_with_almost_no_spread_pass(falls):
    """Each run gives a thousand to within a hundredth, but for its own falls, and rounding shifts one by a little."""
    rng = np.random.default_rng(0)

    def returns(shift):
        return Estimate(
            [*np.where(rng.random(20) < falls, rng.uniform(50, 900, 20), rng.normal(1000 + shift, 0.01, 20))]
        )

    assert sum(bool(agreement.gap(returns(0), returns(0.5), 0.05).problem) for _ in range(200)) <= 10


def test_one_episode_played_many_times_cannot_be_tested_under_other_rounding():
    honest = score(task="cartpole-1", agent="dqn", episodes=4)
    tipped = honest.scored([150.0] * 4)
    assert (verdict(tipped).status, verdict(tipped.noting(device="cuda")).status) == ("disagrees", "unverified")


@pytest.mark.parametrize("seed", range(3))
def test_an_outlier_does_not_hide_a_shift(seed):
    rng = np.random.default_rng(seed)
    rerun = rng.normal(100, 10, 20)
    shifted = rerun + rng.normal(20, 5, 20)
    shifted[0] -= 400
    assert abs(np.mean(shifted - rerun)) < 5
    assert "one side" in agreement.gap(Estimate([*shifted]), Estimate([*rerun]), 0.05).problem


def test_an_outlier_disagrees_where_nothing_repeats():
    honest = score(agent="homing", episodes=8)
    elsewhere = honest.scored([value + 1e-3 * (-1) ** i for i, value in enumerate(honest.returns)])
    assert verdict(elsewhere).status == "agrees"
    assert "implausible" in verdict(raised(elsewhere, 0, 500)).reason


def test_a_rare_success_is_plausible():
    scale = {"references": {"low": 0, "high": 3000, "source": "made up"}}
    assert implausible(result("a", "none", [10, 11] * 10 + [3500], provenance=scale), []) is None
    assert implausible(result("a", "none", [0] * 99 + [100]), []) is None
    rare = result("a", "none", [10, 11] * 10 + [3500])
    assert implausible(rare, [3000]) is None and implausible(rare, [20])


def test_one_action_that_another_machine_rounds_the_other_way_is_no_edit():
    stored = [-6.2, -5.445234894, -6.4]
    assert agreement.changed(stored, [-6.2, -5.445234842, -6.4]) == []
    assert agreement.changed(stored, [-6.2, -5.4452, -6.4]) == [1]
