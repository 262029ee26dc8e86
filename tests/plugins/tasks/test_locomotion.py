from functools import partial

import gymnasium
import numpy as np
import pytest

from helpers import task_of
from robustbench_rl.plugin import GymEnvs, stepping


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
            slots = np.sort(rng.choice(4, 3, replace=False))
            actions = rng.uniform(-1.2, 1.2, (3, task.action_size)).astype(np.float32)
            outcome = ours.step(slots, actions)
            for got, expected in zip(outcome, theirs.step(slots, actions), strict=True):
                np.testing.assert_array_equal(got, expected)
            ended = slots[outcome[2]]
            falls += len(ended)
    assert (falls > 0) == (name != "halfcheetah")
