"""Whole episodes: a policy behind SB3's real wrappers, against ours on the task's own frames."""

import copy
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, flatten, flatten_space
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TimeLimit
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from helpers import refusal, run, score, task_of
from robustbench_rl import kit, load_victim, plugin, testing

STEPS = 7
ACTIONS = Box(np.float32([-1, 0]), np.float32([3, 0.5]))
VECTOR, GRID, SCREEN = Box(-3, 3, (3,)), Box(-3, 3, (2, 3)), Box(0, 255, (36, 38, 3), np.uint8)
GOALS = Dict({"observation": VECTOR, "goal": GRID, "it is": Discrete(3), "dials": MultiDiscrete([2, 3])})
CAMERA = Dict({"screen": SCREEN, "observation": VECTOR})
ARCH = {"net_arch": [6]}
OFF = {"buffer_size": 5, "policy_kwargs": ARCH}
CNN = ARCH | {"features_extractor_kwargs": {"features_dim": 5}}


class Shown(gymnasium.Env):
    """Shows random observations, and keeps them."""

    def __init__(self, observations, actions=ACTIONS):
        self.observation_space, self.action_space, self.shown = copy.deepcopy(observations), actions, []
        self.source = copy.deepcopy(observations)

    def reset(self, *, seed=None, options=None):
        self.source.seed(seed)
        return self.step(None)[0], {}

    def step(self, action):
        self.shown.append(self.source.sample())
        return copy.deepcopy(self.shown[-1]), 0.0 if action is None else float(np.sum(action)), False, False, {}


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


def trained(algorithm, policy, observations, actions, wrappers, options):
    """A model with made-up weights and statistics, its wrapped environment, and the innermost one."""
    inner = Shown(observations, actions)
    env = TimeLimit(inner, STEPS)
    env = TimeFeatureWrapper(env) if "time" in wrappers else env
    env = FrameStackObservation(env, 3) if "gymnasium-stack" in wrappers else env
    env = DummyVecEnv([lambda: env])
    for name in wrappers:
        if name == "stack":
            env = VecFrameStack(env, 3)
        if name == "normalize":
            keys = ["observation"] if isinstance(observations, Dict) else None
            env = VecNormalize(env, clip_obs=1.5, training=False, norm_obs_keys=keys)
            moments = env.obs_rms["observation"] if keys else env.obs_rms
            moments.update(np.random.default_rng(0).normal(0.3, 0.8, (9, *moments.mean.shape)))
            env.save("model.vecnormalize.pkl")
    model = algorithm(policy, env, seed=0, **copy.deepcopy(options))
    for parameter in model.policy.parameters():
        parameter.data += 0.5 * torch.randn_like(parameter) / parameter[0].numel() ** 0.5
    model.save("model.zip")
    return model, model.get_env(), inner


LSTM = ARCH | {"lstm_hidden_size": 4}
CASES = {
    "time": (sb3.SAC, "MlpPolicy", VECTOR, ACTIONS, ["time", "normalize"], OFF),
    "stack": (sb3.TD3, "MlpPolicy", VECTOR, ACTIONS, ["stack"], OFF),
    "zoo order": (contrib.TQC, "MlpPolicy", VECTOR, ACTIONS, ["time", "normalize", "stack"], OFF),
    "normalised stack": (sb3.PPO, "MlpPolicy", VECTOR, ACTIONS, ["stack", "normalize"], {}),
    "stack of grids": (sb3.PPO, "MlpPolicy", GRID, ACTIONS, ["normalize", "stack"], {}),
    "gymnasium's stack": (sb3.PPO, "MlpPolicy", VECTOR, ACTIONS, ["gymnasium-stack"], {}),
    "lstm": (
        contrib.RecurrentPPO,
        "MlpLstmPolicy",
        VECTOR,
        ACTIONS,
        ["normalize"],
        {"policy_kwargs": LSTM | {"n_lstm_layers": 2}},
    ),
    "lstm alone": (
        contrib.RecurrentPPO,
        "MlpLstmPolicy",
        VECTOR,
        Discrete(9),
        ["stack"],
        {"policy_kwargs": LSTM | {"enable_critic_lstm": False}},
    ),
    "cnn lstm": (contrib.RecurrentPPO, "CnnLstmPolicy", SCREEN, ACTIONS, [], {"policy_kwargs": LSTM | CNN}),
    "cnn": (
        sb3.PPO,
        "CnnPolicy",
        SCREEN,
        ACTIONS,
        ["stack"],
        {"policy_kwargs": CNN | {"share_features_extractor": False}},
    ),
    "cnn critics": (sb3.SAC, "CnnPolicy", SCREEN, ACTIONS, [], OFF | {"policy_kwargs": CNN}),
    "cnn dqn": (sb3.DQN, "CnnPolicy", SCREEN, Discrete(9), ["stack"], OFF | {"policy_kwargs": CNN}),
    "cnn qrdqn": (
        contrib.QRDQN,
        "CnnPolicy",
        SCREEN,
        Discrete(9),
        [],
        OFF | {"policy_kwargs": CNN | {"n_quantiles": 2}},
    ),
    "mlp on pixels": (sb3.A2C, "MlpPolicy", SCREEN, ACTIONS, [], {"policy_kwargs": ARCH}),
    "dict": (sb3.SAC, "MultiInputPolicy", GOALS, ACTIONS, ["time", "normalize"], OFF),
    "dict with a camera": (
        sb3.PPO,
        "MultiInputPolicy",
        CAMERA,
        ACTIONS,
        ["stack"],
        {"policy_kwargs": ARCH | {"features_extractor_kwargs": {"cnn_output_dim": 4}}},
    ),
}


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_an_episodes_actions_and_values_match_sb3s_own(case, live):
    _, _, observations, actions, _, _ = CASES[case]
    model, env, inner = trained(*CASES[case])
    victim = load_victim(task=task_for(observations, actions), agent=model if live else "sb3:path=model.zip")
    seen, theirs, memory = env.reset(), None, None
    for step in range(STEPS):
        frame = flatten(observations, inner.shown[-1]) if isinstance(observations, Dict) else inner.shown[-1]
        action, theirs = model.predict(seen, theirs, deterministic=True)
        before = memory and memory[2].policy
        response, memory = victim.step(frame[None], memory)
        assert np.abs(response.action.numpy() - action).max() <= 1e-5
        tensor = model.policy.obs_to_tensor(seen)[0]
        if hasattr(model, "q_net"):
            assert torch.allclose(response.output, model.q_net(tensor), atol=1e-5)
        if hasattr(model, "critic_target"):
            values = model.critic_target(tensor, torch.tensor(model.policy.scale_action(action)))
            values = torch.cat(values, 1) if isinstance(values, tuple) else values.mean(2)
            asked = response.policy_input, response.action
            if isinstance(victim.policy, kit.RecurrentPolicy):
                ours = victim.policy.q_step(*asked, before, kit.StepContext(step=step, last_action=None, rng=None))
            else:
                ours = victim.policy.q(*asked)
            assert torch.allclose(ours, values, atol=1e-4)
        seen = env.step(action)[0]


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
    policy = load_victim(task=task_for(VECTOR, ACTIONS), agent="sb3:path=model.zip").policy
    assert policy.obs_std.numpy() == pytest.approx(np.sqrt(env.obs_rms.var[-3:]))


def test_a_recurrent_sampling_policy_conforms():
    env = VecFrameStack(DummyVecEnv([partial(gymnasium.make, "toy_plugins:Lopsided-v0")]), 2)
    contrib.RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=LSTM, seed=0).save("model.zip")
    testing.assert_conforms("sb3:path=model.zip,deterministic=false", task="gym:id=toy_plugins:Lopsided-v0")


def test_on_a_task_that_stacks_frames_itself_the_padding_is_still_sb3s():
    model, env, inner = trained(*CASES["stack"])
    action = model.predict(env.reset(), deterministic=True)[0][0]
    repeated = model.predict(np.tile(inner.shown[-1], 3), deterministic=True)[0]
    assert not np.allclose(action, repeated, atol=1e-3)
    for keys, expected in (("", action), (",padding=repeat", repeated)):
        victim = load_victim(task=task_for(VECTOR, ACTIONS, frames=3), agent=f"sb3:path=model.zip{keys}")
        assert victim.step(inner.shown[-1])[0].action.numpy() == pytest.approx(expected, abs=1e-5)


def test_a_grid_and_its_flat_form_are_one_observation():
    model, env, inner = trained(sb3.PPO, "MlpPolicy", GRID, ACTIONS, ["normalize"], {})
    action = model.predict(env.reset(), deterministic=True)[0][0]
    victim = load_victim(task=task_for(flatten_space(GRID), ACTIONS), agent="sb3:path=model.zip")
    assert victim.step(inner.shown[-1].ravel())[0].action.numpy() == pytest.approx(action, abs=1e-5)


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
    trained(sb3.PPO, "MultiInputPolicy" if theirs is GOALS else "MlpPolicy", theirs, ACTIONS, [], {})
    with pytest.raises(plugin.InputError, match=f"{message}.*Choose the task"):
        run(task=task_for(ours, ACTIONS), agent="sb3:path=model.zip")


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
