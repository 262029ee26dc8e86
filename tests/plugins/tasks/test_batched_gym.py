import dataclasses
from functools import partial

import gymnasium
import numpy as np
import pytest

from helpers import task_of
from robustbench_rl.plugin import GymEnvs


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"])
def test_default_options_step_as_a_batch_and_equal_gymnasium_bit_for_bit(env_id):
    task, rng = task_of(f"gym:id={env_id},horizon=17"), np.random.default_rng(0)
    ours, theirs = task.make_envs(3), GymEnvs(partial(gymnasium.make, env_id, max_episode_steps=17), 3)
    assert not isinstance(ours, GymEnvs)
    ended, cuts = np.arange(3), 0
    for step in range(100):
        if len(ended):
            seeds = [10 * step + int(slot) for slot in ended]
            np.testing.assert_array_equal(ours.reset(ended, seeds), theirs.reset(ended, seeds))
        slots = np.sort(rng.choice(3, 2, replace=False))
        actions = rng.uniform(-1.2, 1.2, (2, task.action_size)).astype(np.float32 if step % 2 else np.float64)
        outcome = ours.step(slots, actions)
        for got, expected in zip(outcome, theirs.step(slots, actions), strict=True):
            np.testing.assert_array_equal(got, expected)
        ended, cuts = slots[outcome[2] | outcome[3]], cuts + outcome[3].sum()
    assert cuts


@pytest.mark.parametrize(
    "spec", ["id=Hopper-v5,options=ctrl_cost_weight=1", "id=toy_plugins:Hopper-v5", "id=Hopper-v4"]
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_any_other_environment_is_stepped_by_gymnasium(spec):
    assert isinstance(task_of(f"gym:{spec}").make_envs(1), GymEnvs)


def test_so_is_one_that_was_registered_again(monkeypatch):
    changed = dataclasses.replace(gymnasium.spec("Hopper-v5"), kwargs={"healthy_reward": 2})
    monkeypatch.setitem(gymnasium.registry, "Hopper-v5", changed)
    assert isinstance(task_of("gym:id=Hopper-v5").make_envs(1), GymEnvs)
