import numpy as np
import pytest

from helpers import score, task_of


@pytest.mark.parametrize("odds", [[0.2] * 5, [0.1, 0.1, 0.1, 0.05, 0.65]], ids=["reckless", "careful"])
@pytest.mark.slow
def test_batched_traffic_has_highway_envs_starts_and_trajectories(odds):
    rng, count = np.random.default_rng(0), 5
    ours, theirs = (task_of(spec).make_envs(count) for spec in ("highway", "highway:engine=highway-env"))
    slots, seeds = np.arange(count), rng.integers(10**9, size=count).tolist()
    starts = ours.reset(slots, seeds)
    np.testing.assert_allclose(starts, theirs.reset(slots, seeds), atol=1e-6)
    assert len(np.unique(starts, axis=0)) == count
    for _ in range(30):
        actions = rng.choice(5, len(slots), p=odds)
        got, expected = ours.step(slots, actions), theirs.step(slots, actions)
        for one, other in zip(got[:3], expected[:3], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-6)
        if not len(slots := slots[~got[2]]):
            break
    assert len(slots) < count, "no crash was compared"


def test_the_baselines_score_as_they_are_known_to():
    """21.7 for always braking and 7.9 for random actions, each from a few episodes of highway-env."""
    assert 19 < score(task="highway", agent="constant:action=4", episodes=100).mean < 22.5
    assert 6 < score(task="highway", agent="random", episodes=100).mean < 11
