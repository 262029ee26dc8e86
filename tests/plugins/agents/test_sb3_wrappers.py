"""A policy behind SB3's real wrappers, against ours on the task's own frames."""

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, flatten_space
from gymnasium.wrappers import FlattenObservation
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from helpers import refusal, run, score, task_of
from robustbench_rl import load_victim, plugin, testing
from sb3_models import CAMERA, FORCES, GOALS, GRID, STEPS, VECTOR, Shown, trained

ARCH = {"net_arch": [6]}
OFF = {"buffer_size": 5, "policy_kwargs": ARCH}
CNN = ARCH | {"features_extractor_kwargs": {"features_dim": 5}}
LSTM = ARCH | {"lstm_hidden_size": 4}
CASES = {
    "stack": (sb3.TD3, "MlpPolicy", VECTOR, FORCES, ["stack"], OFF),
    "zoo order": (contrib.TQC, "MlpPolicy", VECTOR, FORCES, ["time", "normalize", "stack"], OFF),
    "normalised stack": (sb3.PPO, "MlpPolicy", VECTOR, FORCES, ["stack", "normalize"], {}),
    "lstm": (contrib.RecurrentPPO, "MlpLstmPolicy", VECTOR, FORCES, ["normalize"], {"policy_kwargs": LSTM}),
    "dict": (sb3.SAC, "MultiInputPolicy", GOALS, FORCES, ["time", "normalize"], OFF),
}


def task_for(observations, actions, **fields):
    layout = observations if isinstance(observations, Dict) else None
    make = (lambda: FlattenObservation(Shown(layout, actions))) if layout else partial(Shown, observations, actions)
    return plugin.Task(
        env_id="Shown",
        make_envs=partial(plugin.GymEnvs, make),
        observation_space=flatten_space(layout) if layout else observations,
        observation_layout=layout,
        action_space=actions,
        horizon=STEPS,
        episodes=2,
        **fields,
    )


@pytest.mark.parametrize("case", ["zoo order", "lstm", "dict"])
def test_wrappers_lie_behind_the_attack(case):
    _, _, observations, actions, _, _ = CASES[case]
    trained(*CASES[case])
    task, attacks = task_for(observations, actions), ["none", "pgd:eps=0.3,units=policy-std", "minq:eps=0.3"]
    clean, climbed, searched = run(task=task, agent="sb3:path=model.zip", attack=attacks)
    assert (climbed.status, climbed.flags) == ("ok", []) and climbed.returns != clean.returns
    assert len(climbed.threat.scale) == task.observation_space.shape[0]
    assert searched.unmet == ["critic"] if case == "lstm" else searched.status == "ok"


def test_the_policys_std_is_that_of_the_newest_frame():
    _, env, _ = trained(*CASES["normalised stack"])
    policy = load_victim(task=task_for(VECTOR, FORCES), agent="sb3:path=model.zip").policy
    assert policy.obs_std.numpy() == pytest.approx(np.sqrt(env.obs_rms.var[-3:]))


def test_a_recurrent_sampling_policy_conforms():
    env = VecFrameStack(DummyVecEnv([partial(gymnasium.make, "toy_plugins:Lopsided-v0")]), 2)
    contrib.RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=LSTM, seed=0).save("model.zip")
    testing.assert_conforms("sb3:path=model.zip,deterministic=false", task="gym:id=toy_plugins:Lopsided-v0")


def test_on_a_task_that_stacks_frames_itself_the_padding_is_still_sb3s():
    model, env, inner = trained(*CASES["stack"])
    action = model.predict(env.reset(), deterministic=True)[0][0]
    repeated = model.predict(np.tile(inner.shown, 3), deterministic=True)[0]
    assert not np.allclose(action, repeated, atol=1e-3)
    for keys, expected in (("", action), (",padding=repeat", repeated)):
        victim = load_victim(task=task_for(VECTOR, FORCES, frames=3), agent=f"sb3:path=model.zip{keys}")
        assert victim.step(inner.shown)[0].action.numpy() == pytest.approx(expected, abs=1e-5)


def test_a_grid_and_its_flat_form_are_one_observation():
    model, env, inner = trained(sb3.PPO, "MlpPolicy", GRID, FORCES, ["normalize"], {})
    action = model.predict(env.reset(), deterministic=True)[0][0]
    victim = load_victim(task=task_for(flatten_space(GRID), FORCES), agent="sb3:path=model.zip")
    assert victim.step(inner.shown.ravel())[0].action.numpy() == pytest.approx(action, abs=1e-5)


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        (Box(-7, 7, (6,)), VECTOR, r"shape \(6,\)"),  # twice the size, but no stack of these frames
        (Box(-3, 3, (4,)), VECTOR, r"shape \(4,\)"),  # one more, but no time feature
        (GOALS, flatten_space(GOALS), "no Dict observations"),
        (GOALS, CAMERA, "the keys observation, screen"),
    ],
)
def test_sizes_that_agree_by_chance_are_refused(theirs, ours, message):
    trained(sb3.PPO, "MultiInputPolicy" if theirs is GOALS else "MlpPolicy", theirs, FORCES, [], {})
    with pytest.raises(plugin.InputError, match=f"{message}.*Choose the task"):
        run(task=task_for(ours, FORCES), agent="sb3:path=model.zip")


def test_the_time_feature_keeps_the_environments_own_limit(capsys):
    env = TimeFeatureWrapper(gymnasium.make("Pendulum-v1"))
    model = sb3.PPO("MlpPolicy", env, seed=0)
    model.policy.action_net.weight.data *= 100
    model.save("model.zip")
    seen, total = env.reset(seed=0)[0], 0
    for _ in range(30):
        seen, reward, *_ = env.step(model.predict(seen, deterministic=True)[0])
        total += reward
    task = replace(task_of("gym:id=Pendulum-v1"), horizon=30)
    assert score(task=task, agent="sb3:path=model.zip", episodes=1).mean == pytest.approx(total, abs=1e-3)
    assert "over 200 steps, and the task has 30" in capsys.readouterr().err
    assert score(task=task, agent="sb3:path=model.zip,time_limit=30", episodes=1).mean != pytest.approx(total, abs=1e-3)
    assert not capsys.readouterr().err


def test_an_atari_policy_plays_as_behind_sb3s_own_wrappers():
    pytest.importorskip("cv2", reason="SB3's Atari wrappers need OpenCV")
    from stable_baselines3.common.env_util import make_atari_env

    task = task_of("atari:id=BreakoutNoFrameskip-v4")
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", wrapper_kwargs={"clip_reward": False}), 4)
    model = sb3.DQN("CnnPolicy", env, buffer_size=5, policy_kwargs=CNN, seed=0)
    model.save("model.zip")
    victim, ours, slots, memory = load_victim(task=task, agent="sb3:path=model.zip"), task.make_envs(1), [0], None
    env.seed(3)
    seen, frame, scored, lives_lost = env.reset(), ours.reset(slots, [3]), 0, 0
    for action in 2 * np.random.default_rng(4).integers(2, size=(999, 1)):  # never FIRE, and never left
        assert np.array_equal((frame[:, 0] * 255).round(), seen[..., -1])
        if not lives_lost:  # after which SB3 empties its stack
            response, memory = victim.step(frame, memory)
            assert torch.allclose(response.output, model.q_net(model.policy.obs_to_tensor(seen)[0]), atol=1e-5)
        (seen, _, done, (info,)), (frame, paid, ended, _) = env.step(action), ours.step(slots, action)
        scored, lives_lost = scored + paid[0], lives_lost + done[0]
        if ended:
            break
    assert lives_lost == 5 and scored == info["episode"]["r"] > 0
    message = refusal("run --task gym:id=BreakoutNoFrameskip-v4,horizon=9 --agent sb3:path=model.zip")
    assert "--task atari:id=BreakoutNoFrameskip-v4" in message
