"""Our rebuild of Stable-Baselines3's policies, against its own."""

import copy
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from scipy.stats import ks_2samp
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from helpers import cli_json, outside, refusal, rng, task_of
from robustbench_rl import load_victim, plugin
from robustbench_rl_plugins.agents.sb3 import Sb3Config
from robustbench_rl_plugins.agents.sb3.method import build
from robustbench_rl_plugins.agents.sb3.normalize import read_statistics

LOPSIDED, CARTPOLE = "toy_plugins:Lopsided-v0", "CartPole-v1"
SMALL = {"buffer_size": 10}
LAYERS = {"net_arch": [7, 9, 5], "activation_fn": nn.ELU}


def save(algorithm, env_id, policy="MlpPolicy", **options):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make(env_id)]), clip_obs=1.5)
    env.obs_rms.update(np.random.default_rng(0).normal(0.3, 2, (50, *env.observation_space.shape)))
    model = algorithm(policy, env, seed=0, **copy.deepcopy(options))
    for parameter in model.policy.parameters():  # far enough from the start for clipping and squashing to matter
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save("model.zip")
    env.save("stats.pkl")
    return model, env


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options"),
    [
        (sb3.PPO, LOPSIDED, {"policy_kwargs": LAYERS}),
        (sb3.PPO, LOPSIDED, {"use_sde": True, "policy_kwargs": {"net_arch": [5], "use_expln": True}}),
        (sb3.A2C, CARTPOLE, {"policy_kwargs": LAYERS}),
        (sb3.SAC, LOPSIDED, SMALL | {"policy_kwargs": LAYERS}),
        (sb3.SAC, LOPSIDED, SMALL | {"use_sde": True, "policy_kwargs": LAYERS | {"log_std_init": -1}}),
        (sb3.TD3, LOPSIDED, SMALL | {"policy_kwargs": LAYERS}),
        (sb3.DQN, CARTPOLE, SMALL | {"policy_kwargs": LAYERS}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_samples_are_distributed_as_sb3s_and_come_from_the_context(algorithm, env_id, options):
    model, _ = save(algorithm, env_id, **options)
    model.exploration_rate, count, task = 0.4, 4000, task_of(f"gym:id={env_id}")
    model.save("model.zip")
    ours = build(plugin.BuildContext(task=task, config=Sb3Config(path="model.zip", deterministic=False)))
    x = 0.1 * torch.randn(task.input_shape).expand(count, -1)
    if model.use_sde:
        model.policy.reset_noise(count)
    if algorithm is sb3.DQN:  # it tosses one coin for a whole batch
        theirs = np.array([model.predict(x[0].numpy())[0] for _ in range(count)])
    else:
        theirs = model.predict(x.numpy())[0]
    first, again = (ours.act(x, SimpleNamespace(rng=rng(count))).detach() for _ in range(2))
    assert torch.equal(first, again)
    actions = (first.argmax(1) if task.discrete else first).numpy()
    assert np.all(ks_2samp(actions.round(3), theirs.round(3), method="asymp").statistic < 0.045)


def test_the_names_that_torch_compile_gives():
    model, _ = save(sb3.PPO, LOPSIDED)
    resaved(lambda tensors: {f"_orig_mod.{name}": value for name, value in tensors.items()})()
    x = np.float32([0.1, -0.2, 0.3])
    ours = load_victim(task=f"gym:id={LOPSIDED}", agent="sb3:path=model").step(x)[0].action
    assert ours.numpy() == pytest.approx(model.predict(x, deterministic=True)[0], abs=1e-5)


@pytest.mark.slow
def test_attacks_work_and_sb3_is_never_imported():
    save(sb3.SAC, LOPSIDED, **SMALL, policy_kwargs=LAYERS)
    script = f"""
import sys, robustbench_rl
sys.modules["stable_baselines3"] = sys.modules["cloudpickle"] = None
attacks = ["pgd:eps=0.1,units=policy-std", "minq:eps=0.1"]
agent = "sb3:path=model.zip,normalize=stats.pkl"
results = robustbench_rl.run(task="gym:id={LOPSIDED}", agent=agent, attack=attacks, jobs=1)
print([(result.status, result.flags, round(result.threat.max_used, 2)) for result in results])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == str([("ok", [], 0.1)] * 2), done.stderr


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_statistics_are_read_from_every_pickle_protocol(protocol):
    _, env = save(sb3.A2C, LOPSIDED)
    env.clip_obs, env.epsilon = np.float32(1.5), np.array(1e-8)
    Path("stats.pkl").write_bytes(pickle.dumps(env, protocol))
    (found,) = read_statistics(Path("stats.pkl")).values()
    assert np.array_equal(found.mean, env.obs_rms.mean) and found.clip == 1.5


class Extractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class OwnPolicy(sb3.ppo.MlpPolicy):
    pass


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options", "name"),
    [
        (sb3.PPO, LOPSIDED, {"policy_kwargs": {"features_extractor_class": Extractor}}, "Extractor"),
        (sb3.PPO, LOPSIDED, {"policy_kwargs": {"activation_fn": Swish}}, "Swish"),
        (sb3.PPO, LOPSIDED, {"policy_kwargs": {"activation_fn": lambda: nn.LeakyReLU(0.3)}}, "lambda"),
        (sb3.PPO, LOPSIDED, {"policy": OwnPolicy}, "test_sb3"),
    ],
)
def test_a_network_that_cannot_be_rebuilt_is_refused_by_name_and_scored_live(algorithm, env_id, options, name):
    model, env = save(algorithm, env_id, **options)
    message = refusal(f"run --task gym:id={env_id} --agent sb3:path=model.zip")
    assert name in message and "python:factory=" in message

    live = load_victim(task=f"gym:id={env_id}", agent=model, quiet=True)  # which calls the network itself
    x = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    expected = model.predict(env.normalize_obs(x), deterministic=True)[0]
    assert live.step(x)[0].action.numpy() == pytest.approx(expected, abs=1e-5)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def replace_member(name, change):
    with zipfile.ZipFile("model.zip") as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile("model.zip", "w") as archive:
        for each, content in members.items():
            archive.writestr(each, change(content) if each == name else content)


def resaved(change):
    def edit(content):
        torch.save(change(torch.load(io.BytesIO(content))), buffer := io.BytesIO())
        return buffer.getvalue()

    return lambda: replace_member("policy.pth", edit)


def other_bounds(content):
    data = json.loads(content)
    data["action_space"]["high"] = "[1. 1.]"
    return json.dumps(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("model.zip").write_bytes(Path("model.zip").read_bytes()[:5000]), "truncated"),
        (lambda: Path("model.zip").write_text("\n<!DOCTYPE html><title>Sign in</title>"), "an HTML page"),
        (lambda: Path("model.zip").unlink(), "cannot read model.zip"),
        (lambda: save(sb3.A2C, CARTPOLE), "for another environment"),
        (lambda: replace_member("data", other_bounds), "for another environment"),
        (resaved(lambda tensors: tensors | {"gate.weight": torch.ones(1)}), "gate.weight"),
        (resaved(lambda tensors: MakesAFolder()), "Nothing was run"),
        (lambda: Path("stats.pkl").write_bytes(pickle.dumps(MakesAFolder())), "mkdir"),
        (lambda: Path("stats.pkl").write_bytes(Path("stats.pkl").read_bytes()[:300]), "not a whole VecNormalize"),
    ],
)
def test_bad_files_are_refused_and_nothing_runs_or_is_stored(spoil, message):
    save(sb3.A2C, LOPSIDED)
    spoil()
    assert message in refusal(f"run --task gym:id={LOPSIDED} --agent sb3:path=model.zip,normalize=stats.pkl")
    assert {path.name for path in Path().iterdir()} <= {"model.zip", "stats.pkl"}


def test_the_lone_layer_of_an_old_linear_ars_policy():
    model = contrib.ARS("LinearPolicy", CARTPOLE)
    model.save("model.zip")
    lean = torch.tensor([0.05, 0.2, 1.0, 0.5])
    resaved(lambda tensors: {"action_net.weight": torch.stack([-lean, lean])})()
    assert torch.equal(contrib.ARS.load("model.zip").policy.action_net[0].weight[1], lean)
    (result,) = cli_json(f"run --task gym:id={CARTPOLE} --agent sb3:path=model.zip --attack none --episodes 2")
    assert result["mean"] == 500


def test_layers_that_old_releases_shared():
    model, _ = save(sb3.PPO, LOPSIDED, policy_kwargs={"net_arch": [6, 5]})
    moved = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0"}

    def share(name):
        return next((name.replace(old, new) for old, new in moved.items() if old in name), name)

    resaved(lambda tensors: {share(name): value for name, value in tensors.items()})()
    ours = build(plugin.BuildContext(task=task_of(f"gym:id={LOPSIDED}"), config=Sb3Config(path="model.zip")))
    x = torch.randn(20, 3)
    assert ours.act(x, None).detach().numpy() == pytest.approx(
        model.predict(x.numpy(), deterministic=True)[0], abs=1e-5
    )


@pytest.mark.parametrize(
    ("env_id", "name", "expected", "tolerance"),
    [
        ("CartPole-v1", "dqn-CartPole-v1", 500, 0),
        ("Hopper-v5", "ppo-Hopper-v3", 2438, 0.01),
        ("HalfCheetah-v5", "sac-HalfCheetah-v3", 9400, 0.04),
        ("highway-fast-v0", "dqn-highway-fast-v0", 21.1, 0.01),
    ],
)
@pytest.mark.slow
def test_other_peoples_checkpoints_reproduce_their_returns(env_id, name, expected, tolerance):
    path = outside(f"sb3/{name}.zip")
    agent = f'sb3:path="{path}"' + (",normalize=none" if env_id == "CartPole-v1" else "")  # the others show it
    (result,) = cli_json(f"run --task gym:id={env_id} --agent '{agent}' --attack none --episodes 3")
    assert (result["mean"], result["score"]) == (pytest.approx(expected, rel=tolerance), None)
