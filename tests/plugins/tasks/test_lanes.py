import gymnasium
import numpy as np
import pytest
from scipy import stats

from helpers import task_of

ROBOTS = ["hopper", "walker2d", "halfcheetah"]


@pytest.mark.parametrize("name", ROBOTS)
def test_starts_have_gymnasiums_distribution_and_depend_only_on_the_seed(name):
    task, slots, seeds = task_of(name), np.arange(500), list(range(3 * 10**9, 3 * 10**9 + 500))
    ours, env = task.practice_envs(500).reset(slots, seeds), gymnasium.make(task.env_id)
    theirs = np.stack([env.reset(seed=seed)[0] for seed in seeds])
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4
    between = np.corrcoef(np.hstack([ours[1:], ours[:-1]]).T)  # of sensors, and of neighbouring seeds
    assert abs(between - np.eye(len(between))).max() < 0.2
    np.testing.assert_array_equal(task.practice_envs(9).reset(np.array([8, 2]), [seeds[7], seeds[3]]), ours[[7, 3]])


@pytest.mark.parametrize("name", ROBOTS)
def test_an_episode_does_not_depend_on_the_others_nor_on_its_copies(name):
    task, rng, slots = task_of(name), np.random.default_rng(0), np.arange(19)
    together, alone = task.practice_envs(19), task.practice_envs(19)
    together.reset(slots, range(19)), alone.reset(slots, range(19))
    for actions in rng.uniform(-1, 1, (20, 19, task.action_size)).repeat(10, 0):
        picked = rng.integers(19, size=5)
        copied = together.copy(picked, range(5)).step(np.arange(5), actions[picked])
        outcome = together.step(slots, actions)
        parts = [(part, alone.step(part, actions[part])) for part in np.split(rng.permutation(19), [0, 1, 4])]
        for part, got in [(picked, copied), *parts]:
            assert all(np.array_equal(each, whole[part]) for each, whole in zip(got, outcome, strict=True))
