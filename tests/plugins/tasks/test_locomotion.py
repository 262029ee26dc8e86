from functools import partial

import gymnasium
import numpy as np
import pytest

from helpers import task_of
from robustbench_rl.plugin import GymEnvs, stepping
from robustbench_rl_plugins.defenses.sa_ppo import SaPpoConfig


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_batched_stepping_equals_gymnasium_bit_for_bit(name, threads):
    task, rng = task_of(name), np.random.default_rng(0)
    ours, theirs = task.make_envs(4), GymEnvs(partial(gymnasium.make, task.env_id), 4)
    ended, falls = np.arange(4), 0
    with stepping.threads(threads):
        for step in range(150):
            if len(ended):
                seeds = [10 * step + int(slot) for slot in ended]
                np.testing.assert_array_equal(ours.reset(ended, seeds), theirs.reset(ended, seeds))
            if step % 50 == 25:  # the robots share a simulator, which must keep nothing of one for the next
                physics = np.array([[1.2, 0.8, 1.5, 0.9, 20, 0, -5]])
                ours.adjust(np.array([1]), physics), theirs.adjust(np.array([1]), physics)
            slots = np.sort(rng.choice(4, 3, replace=False))
            actions = rng.uniform(-1.2, 1.2, (3, task.action_size)).astype(np.float32)
            outcome = ours.step(slots, actions)
            for got, expected in zip(outcome, theirs.step(slots, actions), strict=True):
                np.testing.assert_array_equal(got, expected)
            ended = slots[outcome[2]]
            falls += len(ended)
    assert (falls > 0) == (name != "halfcheetah")


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_a_copy_carries_on_as_gymnasium_does_and_leaves_the_original_alone(name):
    task, both, picked = task_of(name), np.arange(2), np.array([1, 1, 0])
    ours, theirs = task.make_envs(2), GymEnvs(partial(gymnasium.make, task.env_id), 2)
    ours.reset(both, [3, 4]), theirs.reset(both, [3, 4])
    for actions in np.random.default_rng(0).uniform(-1, 1, (60, 2, task.action_size)).astype(np.float32):
        copied = ours.copy(picked, [0, 1, 2]).step(np.arange(3), actions[picked])
        for copy, original, expected in zip(copied, ours.step(both, actions), theirs.step(both, actions), strict=True):
            np.testing.assert_array_equal(original, expected)
            np.testing.assert_array_equal(copy, expected[picked])


def test_ant_is_gymnasiums_and_has_the_papers_budget():
    task, env = task_of("ant"), gymnasium.make("Ant-v5")
    envs, slot, action = task.make_envs(1), np.array([0]), np.full(8, 0.3)
    assert np.array_equal(envs.reset(slot, [7])[0], env.reset(seed=7)[0])
    assert np.array_equal(envs.step(slot, action[None])[0][0], env.step(action)[0])
    assert SaPpoConfig.defaults(task, {})["eps"] == 0.15
