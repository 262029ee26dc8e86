from functools import partial

import gymnasium
import numpy as np
import pytest

from helpers import task_of
from robustbench_rl.plugin import GymEnvs, stepping
from robustbench_rl_plugins.defenses.sa_ppo import SaPpoConfig
from robustbench_rl_plugins.tasks.locomotion import envs, planar, replica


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


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_a_copy_carries_on_as_gymnasium_does_and_leaves_the_original_alone(name):
    task, both, picked = task_of(name), np.arange(2), np.array([1, 1, 0])
    ours, theirs = task.make_envs(2), GymEnvs(partial(gymnasium.make, task.env_id), 2)
    ours.reset(both, [3, 4]), theirs.reset(both, [3, 4])
    for actions in np.random.default_rng(0).uniform(-1, 1, (60, 2, task.action_size)).astype(np.float32):
        copied = ours.copy(picked, [0, 1, 2]).step(np.arange(3), actions[picked])
        for copy, original, expected in zip(copied, ours.step(both, actions), theirs.step(both, actions), strict=True):
            np.testing.assert_array_equal(original, expected)
            np.testing.assert_allclose(copy, expected[picked], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_the_replica_steps_as_mujoco_does_through_falls_and_folded_legs(name):
    pytest.importorskip("numba")
    env, rng, slots = envs.template(task_of(name).env_id), np.random.default_rng(1), np.arange(8)
    real, copy = envs.MujocoPhysics(env, 8), replica.ReplicaPhysics(env, 8)
    for slot in slots:
        real.place(slot, env.init_qpos, rng.normal(size=env.model.nv))
    touched, errors = set(), []
    for controls in rng.uniform(-1.3, 1.3, (15, 8, env.model.nu)).repeat(20, 0):
        for slot, state in enumerate(real.read(slots)):
            copy.place(slot, *np.split(state, 2))
        real.advance(slots, controls)
        copy.advance(slots, controls)
        errors += [*abs(copy.read(slots) - real.read(slots)).max(1)]
        touched |= {contact.geom1 for data in real._data for contact in data.contact}
    assert np.median(errors) < 1e-12 and np.quantile(errors, 0.999) < 1e-4
    assert 0 in touched and (len(touched) > 1) == (name == "hopper")  # only Hopper's links collide


@pytest.mark.slow
def test_training_uses_the_replica_unless_mujoco_disagrees(monkeypatch):
    pytest.importorskip("numba")
    task, slots = task_of("hopper"), np.arange(3)
    real, practice = task.make_envs(3), task.practice_envs(3)
    assert isinstance(practice._physics, replica.ReplicaPhysics)
    np.testing.assert_array_equal(practice.reset(slots, [4, 5, 6]), real.reset(slots, [4, 5, 6]))
    for actions in np.random.default_rng(0).uniform(-1, 1, (30, 3, 3)):
        for got, expected in zip(practice.step(slots, actions), real.step(slots, actions), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)
    monkeypatch.setattr(replica, "_robot", lambda model: planar.robot_of(model)._replace(gravity=-9.7))
    assert replica.quickest_physics.__wrapped__(task.env_id) is envs.MujocoPhysics


def test_ant_is_gymnasiums_and_has_the_papers_budget():
    task, env = task_of("ant"), gymnasium.make("Ant-v5")
    envs, slot, action = task.make_envs(1), np.array([0]), np.full(8, 0.3)
    assert np.array_equal(envs.reset(slot, [7])[0], env.reset(seed=7)[0])
    assert np.array_equal(envs.step(slot, action[None])[0][0], env.step(action)[0])
    assert SaPpoConfig.defaults(task, {})["eps"] == 0.15
