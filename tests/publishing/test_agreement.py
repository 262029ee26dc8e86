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


def test_one_slightly_changed_return_disagrees_and_shards_run_whole():
    honest = score(agent="homing", attack="gaussian:eps=0.1", episodes=8)
    assert (verdict(honest, episodes=2).status, verdict(honest, episodes=2).reason) == ("agrees", None)
    for episodes in (None, 2):
        found = verdict(raised(honest, 3, 1e-4), episodes=episodes)
        assert found.status == "disagrees" and "episode 4" in found.reason and found.episodes == (episodes or 8)
    assert verdict(raised(honest, 4, 1e-4), episodes=2).status == "agrees"  # a shard is four episodes


def test_with_discrete_actions_a_close_decision_may_differ_and_an_edit_may_not(monkeypatch):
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
    for edited in (raised(ours, 5, 1), raised(theirs, 5, 1)):
        found = verdict(edited)
        assert found.status == "disagrees" and "episode 6" in found.reason
    on_a_gpu = raised(ours, 5, 1).updated(provenance=ours.provenance.model_copy(update={"device": "cuda"}))
    assert verdict(on_a_gpu).status == "agrees"  # its random streams are others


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
