"""Policies that are easy to score wrongly. Each gets the library's own returns, or a refusal with its cause."""

import json
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import NormalizeObservation, TimeLimit, TransformObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from helpers import cli_json, outside, refusal, run, score
from robustbench_rl.plugin import InputError
from sb3_models import CATEGORIES, FORCES, STEPS, VECTOR, Masked, Shown, trained

CARTPOLE = "--task gym:id=CartPole-v1 --attack none --episodes 2"
BRIEF = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}


def own_returns(model, env):
    returns = [0.0, 0.0]
    for seed in range(2):
        seen, done = env.reset(seed=seed)[0], False
        while not done:
            seen, reward, ended, cut, _ = env.step(model.predict(seen, deterministic=True)[0])
            returns[seed], done = returns[seed] + reward, ended or cut
    return pytest.approx(returns, abs=1e-3)


def returns(task, agent):
    return score(task=task, agent=agent, episodes=2).returns


def shown(observations=VECTOR, actions=FORCES):
    return TimeLimit(Shown(observations, actions), STEPS)


def test_an_off_policy_zip_that_does_not_show_its_statistics_needs_to_be_told():
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]))
    model = sb3.DQN("MlpPolicy", env, seed=0, buffer_size=100, policy_kwargs={"net_arch": []}).learn(60)
    model._last_obs[0, 2] = 0.1  # a normalised angle can lie within the raw bounds
    model._last_obs = model._last_obs.clip(-4, 4)
    lean, layer = np.array([0.1, 0.5, 3, 1]), model.q_net.q_net[0]
    layer.weight.data = torch.tensor(np.stack([0 * lean, lean * np.sqrt(env.obs_rms.var)])).float()
    layer.bias.data = torch.tensor([0, lean @ env.obs_rms.mean]).float()
    model.save("dqn.zip")
    env.save("stats.pkl")
    np.savez("stats.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)

    message = refusal(f"run {CARTPOLE} --agent sb3:path=dqn.zip")
    assert "does not show" in message and "normalize=none" in message and "normalize=FILE" in message
    means = [
        cli_json(f"run {CARTPOLE} --agent sb3:path=dqn.zip,normalize={each}")[0]["mean"]
        for each in ("stats.pkl", "stats.npz", "none")
    ]
    assert means[:2] == [500, 500] and means[2] < 100
    with pytest.raises(InputError, match=r"may have been trained under VecNormalize.*model\.policy"):
        returns("gym:id=CartPole-v1", sb3.DQN.load("dqn.zip"))


def test_an_npz_of_vec_normalizes_statistics_clips_as_it_does():
    env = VecNormalize(DummyVecEnv([shown]))
    model = sb3.PPO("MlpPolicy", env, **BRIEF).learn(16)
    model.policy.action_net.weight.data *= 30
    env.obs_rms.var /= 400
    model.save("model.zip")
    np.savez("stats.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)
    expected = own_returns(model, TransformObservation(shown(), env.normalize_obs, None))
    assert returns(shown(), "sb3:path=model.zip,normalize=stats.npz") == expected


@pytest.mark.parametrize("space", [Box(100, 102, (3,)), Box(-np.inf, np.inf, (3,))])
def test_a_policy_that_learned_behind_gymnasiums_normalisation(space):
    env = NormalizeObservation(shown(space))
    model = sb3.PPO("MlpPolicy", env, **BRIEF).learn(16)
    model.policy.action_net.weight.data *= 30
    model.save("model.zip")
    np.savez("stats.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)
    env.update_running_mean = False
    expected = own_returns(model, env)
    assert returns(shown(space), "sb3:path=model.zip,normalize=stats.npz") == expected
    assert returns(env, "sb3:path=model.zip") == expected
    assert returns(shown(space), "sb3:path=model.zip,normalize=none") != expected
    for task, agent, message in [
        (shown(space), "sb3:path=model.zip", "does not show.*normalize=none.*stats.npz"),
        (shown(space), model, "NormalizeObservation"),
        (env, "sb3:path=model.zip,normalize=stats.npz", "normalises already"),
    ]:
        with pytest.raises(InputError, match=message):
            returns(task, agent)


def with_constants():
    """As highway's has, in a space that says nothing."""
    return TransformObservation(shown(), lambda x: np.float32([1, 0.5, *x]), Box(-np.inf, np.inf, (5,)))


@pytest.mark.parametrize(
    ("policy", "make", "space"),
    [
        ("MultiInputPolicy", lambda: shown(Dict(observation=VECTOR, phase=Discrete(2))), ["observation"]),
        ("MlpPolicy", with_constants, None),
    ],
)
def test_an_off_policy_zip_that_shows_raw_observations_is_not_asked(policy, make, space):
    options = {"buffer_size": 20, "policy_kwargs": {"net_arch": [4]}, "seed": 0}
    model = sb3.SAC(policy, make(), **options).learn(9)
    model.save("model.zip")
    assert returns(make(), "sb3:path=model.zip") == own_returns(model, make())
    sb3.SAC(policy, VecNormalize(DummyVecEnv([make]), norm_obs_keys=space), **options).learn(9).save("model.zip")
    with pytest.raises(InputError, match="normalize=FILE"):
        returns(make(), "sb3:path=model.zip")


@pytest.mark.parametrize("file", ["config.yml", "args.yml"])
def test_a_zoo_runs_env_kwargs_must_be_the_tasks(file):
    env = gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=20)
    model = sb3.SAC("MlpPolicy", env, buffer_size=20, policy_kwargs={"net_arch": [4]}, seed=0).learn(9)
    Path("run/E").mkdir(parents=True)
    model.save("run/E.zip")
    Path("run/E/config.yml").write_text("policy: MlpPolicy")
    Path("run/E", file).write_text(yaml.dump({"env_kwargs": {"g": 2.0, "render_mode": "human"}}))
    line = "run --attack none --episodes 2 --task gym:id=Pendulum-v1,horizon=20{} --agent sb3:path=run{}"
    for options, keys in [("", ""), (",options=g=5", ""), ("", ",normalize=none")]:
        agent, task = (shlex.split(part)[1] for part in refusal(line.format(options, keys)).split(" --")[1:])
        assert returns(task, f"sb3:path=run{keys}") == own_returns(model, env)
        usual = gymnasium.make("Pendulum-v1", max_episode_steps=20)
        assert returns("gym:id=Pendulum-v1,horizon=20", agent) == own_returns(model, usual)


def test_env_kwargs_that_aliases_make_huge_are_refused():
    sb3.PPO("MlpPolicy", "CartPole-v1").save("model.zip")
    levels = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
    Path("config.yml").write_text(f"a0: &a0 1\n{levels}env_kwargs: {{g: *a12}}")
    assert "cannot read config.yml" in refusal(f"run {CARTPOLE} --agent sb3:path=model.zip,config=config.yml")


def test_masks_are_for_the_policies_that_were_trained_with_them():
    task = TimeLimit(Masked(VECTOR, Discrete(3)), STEPS)
    model = trained(contrib.MaskablePPO, "MlpPolicy", VECTOR, Discrete(3), [], {})[0]
    Path("mine.py").write_text("from sb3_contrib import *\ndef make(*_): return MaskablePPO.load('model')")
    assert returns(task, "python:factory=mine.py:make") == returns(task, "sb3:path=model.zip")
    for agent in (model, "sb3:path=model.zip"):
        with pytest.raises(InputError, match="trained with action masks"):
            returns(shown(actions=Discrete(3)), agent)
    trained(sb3.PPO, "MlpPolicy", VECTOR, Discrete(3), [], {})
    (result,) = run(task=task, agent="sb3:path=model.zip", attack="none", episodes=2)
    assert result.status != "ok" and "masks=false" in result.reason


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ((VECTOR, MultiDiscrete([3, 2])), (VECTOR, MultiDiscrete([2, 3])), "3 × 2 discrete.*2 × 3 discrete"),
        ((CATEGORIES["dials"], FORCES), (MultiDiscrete([3, 2]), FORCES), "another environment"),
        ((Discrete(4), FORCES), (Discrete(4, start=1), FORCES), "counts categories from 0"),
    ],
)
def test_choices_of_the_same_width_must_be_the_same_choices(theirs, ours, message):
    trained(sb3.PPO, "MlpPolicy", *theirs, [], {})
    with pytest.raises(InputError, match=message):
        returns(shown(*ours), "sb3:path=model.zip")


def test_a_live_lstm_after_the_precision_has_been_set(monkeypatch):
    model = trained(contrib.RecurrentPPO, "MlpLstmPolicy", VECTOR, FORCES, [], {})[0]
    expected = returns(shown(), "sb3:path=model.zip")
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    assert returns(shown(), model) == pytest.approx(expected, abs=1e-4) and torch.backends.cudnn.enabled


@pytest.mark.slow
def test_a_trained_attack_on_a_zip_whose_statistics_lie_beside_it():
    agent = shlex.quote("sb3:path=" + json.dumps(str(outside("sb3/ppo-Hopper-v3.zip"))))
    line = f"run --task gym:id=Hopper-v5,horizon=20 --agent {agent} --attack offset:eps=0.05,effort=low"
    (result,) = cli_json(f"{line} --episodes 2 --no-baseline --jobs 1")
    assert result["status"] == "ok"
