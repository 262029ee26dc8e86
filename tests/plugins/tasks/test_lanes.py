import ctypes
import os
import shutil
import subprocess
import sys
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats

import robustbench_rl
from helpers import CPU, ROOT, score, task_of
from practice_checks import assert_steps_as_the_cpu_does
from robustbench_rl_plugins.tasks.locomotion import device, envs, lanes, planar, threads

ROBOTS = ["hopper", "walker2d", "halfcheetah"]


def played(name):
    """Gymnasium's steps, far down the track, of a robot that walks, is sent wild, falls, and thrashes on the floor."""
    victim, env = robustbench_rl.load_victim(task=name, agent="ppo"), gymnasium.make(task_of(name).env_id).unwrapped
    rng, steps, touched = np.random.default_rng(0), [], set()
    for episode in range(12):
        frame, _ = env.reset(seed=episode)
        env.data.qpos[0] = 1e4
        for step in range(350):
            if step < 100:
                action = victim.step(frame)[0].action.numpy()
            elif step % (1 + 2 * episode) == 0:
                action = rng.uniform(-1.3, 1.3, env.model.nu)
            before = env.state_vector()[1:]
            frame, reward, fallen, *_ = env.step(action)
            steps.append((before, action, env.state_vector()[1:], frame, reward, fallen))
            touched |= {tuple(pair) for pair in env.data.contact.geom.tolist()}
    return touched, *map(np.array, zip(*steps, strict=True))


@pytest.mark.parametrize("name", ROBOTS)
def test_steps_agree_with_mujoco_for_walking_falling_and_fallen_robots(name):
    touched, before, actions, after, *expected = played(name)
    practice = task_of(name).practice_envs(len(before))
    practice.states[:] = before
    frames, rewards, fallen, cut = practice.step(np.arange(len(before)), actions)
    errors = abs(np.column_stack([practice.states - after, frames - expected[0], rewards - expected[1]])).max(1)
    assert np.median(errors) < 1e-5 and np.mean(errors < 1e-3) >= 0.999
    assert np.array_equal(fallen, expected[2]) and not cut.any() and fallen.any() == (name != "halfcheetah")
    geoms = envs.template(task_of(name).env_id).model.ngeom
    assert {second for first, second in touched if first == planar.FLOOR} == set(range(1, geoms))
    assert any(first != planar.FLOOR for first, _ in touched) == (name == "hopper")  # only its links collide


def test_links_whose_axes_cross_pass_through_each_other_as_in_mujoco():
    env, practice = gymnasium.make("Hopper-v5").unwrapped, task_of("hopper").practice_envs(1)
    env.set_state(np.array([0, 2, 0, -2.2, -2.5, 0.3]), np.zeros(6))
    assert any(abs(contact.frame[1]) > 0.99 for contact in env.data.contact)  # its normal leaves the plane
    practice.states[:] = env.state_vector()[1:]
    np.testing.assert_allclose(practice.step(np.arange(1), np.ones((1, 3)))[0][0], env.step(np.ones(3))[0], atol=1e-4)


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


@pytest.mark.parametrize("name", ROBOTS)
def test_a_lane_that_diverges_stays_finite_and_spoils_no_other(name):
    task, slots = task_of(name), np.arange(5)
    sound, spoiled, actions = task.practice_envs(5), task.practice_envs(5), np.zeros((5, task.action_size))
    sound.reset(slots, range(5)), spoiled.reset(slots, range(5))
    expected = sound.step(slots, actions)
    spoiled.states[:3, -1], actions[3] = (1e20, np.inf, np.nan), 1e30
    outcome = spoiled.step(slots, actions)
    assert all(np.isfinite(each).all() for each in (*outcome, spoiled.states))
    assert (outcome[2][:4] == (name != "halfcheetah")).all()
    assert all(np.array_equal(got[4], each[4]) for got, each in zip(outcome, expected, strict=True))


def test_a_gym_id_has_them_only_with_default_options():
    plain, altered = task_of("gym:id=Walker2d-v5"), task_of("gym:id=Walker2d-v5,options=ctrl_cost_weight=1")
    assert (
        isinstance(plain.practice_envs(1), lanes.Lanes) and plain.practice_width == task_of("walker2d").practice_width
    )
    assert not altered.make_practice_envs and not altered.make_device_practice_envs


def test_it_compiles_once_and_again_if_the_file_is_damaged(tmp_path, capsys):
    def compiles():
        assert lanes.checked_kernel.__wrapped__("Hopper-v5")
        return "Compiling the physics of Hopper-v5" in capsys.readouterr().err

    assert compiles() and not compiles()
    (path,) = (tmp_path / "home" / "compiled").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert compiles() and not compiles()
    path.unlink(), path.parent.rmdir(), path.parent.touch()  # now nothing can be stored
    assert compiles() and compiles()


def test_training_uses_mujoco_and_says_why_if_the_two_disagree(monkeypatch, capsys):
    monkeypatch.setattr(lanes, "checked_kernel", lanes.checked_kernel.__wrapped__)
    assert isinstance(task_of("hopper").practice_envs(2), lanes.Lanes)  # this one is now in the cache
    monkeypatch.setattr(lanes, "robot_of", lambda model: planar.robot_of(model)._replace(gravity=-9.5))
    assert isinstance(task_of("hopper").practice_envs(2), envs.Walkers)
    assert "away from MuJoCo's" in capsys.readouterr().err


@pytest.mark.parametrize("quiet", [False, True])
def test_a_quiet_run_leaves_out_the_note(quiet, monkeypatch, capsys):
    monkeypatch.setattr(lanes, "checked_kernel", lanes.checked_kernel.__wrapped__)
    score(task="hopper", agent="ppo:steps=1,validations=1,validation_episodes=1", episodes=2, quiet=quiet)
    assert ("Compiling" in capsys.readouterr().err) != quiet


def test_with_no_cuda_a_device_gets_the_cpus_lanes_and_the_reason(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(device, "checked_kernel", device.checked_kernel.__wrapped__)
    assert_steps_as_the_cpu_does(task_of("hopper"), CPU, device.Transferred, count=9, steps=3)
    assert "stays on the CPU, because its CUDA kernel could not be built" in capsys.readouterr().err


@pytest.mark.slow
def test_scoring_waits_for_no_compiler(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    code = "import sys, helpers; [helpers.task_of(each).make_envs(1) for each in ('hopper', 'gym:id=Hopper-v5')]"
    done = subprocess.run([sys.executable, "-c", f"{code}; print(*sys.modules)"], capture_output=True, text=True)
    assert "mujoco" in done.stdout.split() and not {"numba", "llvmlite"} & {*done.stdout.split()}


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("name", ROBOTS)
def test_the_cuda_kernels_statements_agree_with_mujoco_on_the_cpu(name, monkeypatch, tmp_path):
    def kernel(program):
        loop = f"for (int lane = 0; lane < lanes; lane++) {{ {threads.statements(program)} }}"
        source = f"#include <math.h>\nvoid run(float *table, int lanes) {{ {loop} }}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "run.so", "-lm"], input=source.encode(), check=True)
        run = ctypes.CDLL(str(tmp_path / "run.so")).run
        return lambda table: run(ctypes.c_void_p(table.data_ptr()), table.shape[1])

    monkeypatch.setattr(threads, "kernel", kernel)
    monkeypatch.setattr(device, "checked_kernel", cache(device.checked_kernel.__wrapped__))
    task = task_of(name)
    assert_steps_as_the_cpu_does(task, CPU, device.DeviceLanes, count=200, steps=10)
    before, actions, after = (torch.tensor(each[::5]) for each in lanes.trial(task.env_id))
    practice = task.make_device_practice_envs(len(before), CPU)
    practice.states[:] = before
    practice.step(torch.arange(len(before)), actions)
    np.testing.assert_allclose(practice.states, after, atol=1e-3)
