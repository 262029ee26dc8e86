"""Our rebuild of CleanRL's networks, against answers from its own scripts: see files/make_cleanrl_files.py."""

import json
import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from helpers import refusal, rng, run, score, spaces_task
from own_files import LOPSIDED
from robustbench_rl import plugin, testing
from robustbench_rl_plugins.agents.cleanrl import CleanRlConfig
from robustbench_rl_plugins.agents.cleanrl.method import CleanRlPolicy

FILES = zipfile.Path(Path(__file__).parent / "files" / "cleanrl.zip")
EXPECTED = json.loads((FILES / "expected.json").read_bytes())
OBSERVATIONS = torch.tensor(EXPECTED.pop("observations"))
LOW, HIGH = torch.tensor([-1, 0]), torch.tensor([3, 0.5])
TASK = f"gym:id={LOPSIDED}"


def unpack(name):
    Path("model").write_bytes((FILES / f"{name}.cleanrl_model").read_bytes())
    return "cleanrl:path=model"


def load(name, **keys):
    unpack(name)
    if "atari" in name:
        task = spaces_task((1, 84, 84), True, frames=4, observation_range=(0, 1))
    else:
        task = spaces_task((3,), name not in ("ppo", "sac", "td3"))
    config = CleanRlConfig(**{"path": "model", "normalize": "none"} | keys)
    return CleanRlPolicy(plugin.BuildContext(task=task, config=config)).requires_grad_(False)


@pytest.mark.parametrize("name", EXPECTED)
def test_outputs_and_values_match_cleanrls_own(name):
    policy, expected = load(name), {key: torch.tensor(value) for key, value in EXPECTED[name].items()}
    x = (torch.arange(3 * 4 * 84 * 84) ** 2 % 251).view(3, 4, 84, 84) / 255 if "atari" in name else OBSERVATIONS
    output = policy.act(x, None)
    if name == "c51":
        assert torch.equal(output.argmax(1), expected["actions"])
    else:
        wanted = expected["output"].clamp(LOW, HIGH) if name == "ppo" else expected["output"]
        assert (output - wanted).abs().max() <= 1e-5
    if "values" in expected:
        values = policy.q(x, output if name == "td3" else output.argmax(1))
        assert torch.allclose(values, expected["values"], atol=1e-4)


def test_samples_have_the_scripts_spread():
    context = SimpleNamespace(rng=SimpleNamespace(normal=lambda shape: torch.full(shape, 0.1)))
    ppo, sac = ({key: torch.tensor(value) for key, value in EXPECTED[name].items()} for name in ("ppo", "sac"))
    sampled = load("ppo", deterministic=False).act(OBSERVATIONS, context)
    assert torch.allclose(sampled, (ppo["output"] + 0.1 * ppo["std"]).clamp(LOW, HIGH), atol=1e-5)
    sampled = load("sac", deterministic=False).act(OBSERVATIONS, context)
    unit = ((2 * (sac["output"] - LOW) / (HIGH - LOW) - 1).atanh() + 0.1 * sac["std"]).tanh()
    assert torch.allclose(sampled, LOW + (HIGH - LOW) * (unit + 1) / 2, atol=1e-4)

    chosen = load("discrete-ppo", deterministic=False).act(OBSERVATIONS[[0] * 9999], SimpleNamespace(rng=rng(9999)))
    chances = torch.tensor(EXPECTED["discrete-ppo"]["output"][0]).softmax(0)
    assert torch.allclose(chosen.argmax(1).bincount() / 9999, chances, atol=0.02)


def test_ppo_is_refused_without_its_statistics_and_uses_them_as_gymnasium_does():
    message = refusal(f"run --task {TASK} --agent {unpack('ppo')}")
    assert "normalize=stats.npz" in message and "normalize=none" in message

    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make(LOPSIDED))
    env.obs_rms.update(np.random.default_rng(0).normal(0.5, 0.2, (50, 3)))
    env.update_running_mean = False
    np.savez("stats.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)
    normalised = torch.tensor(np.clip(env.observation(OBSERVATIONS.numpy()), -10, 10))
    ours = load("ppo", normalize="stats.npz").act(OBSERVATIONS, None)
    assert torch.allclose(ours, load("ppo").act(normalised, None), atol=1e-5)
    (result,) = run(task=TASK, agent="cleanrl:path=model,normalize=stats.npz", attack="pgd:eps=0.1,units=policy-std")
    assert result.status == "ok" and {"cleanrl.path", "cleanrl.normalize"} <= result.provenance.files.keys()


@pytest.mark.parametrize(
    "beside",
    [
        lambda weights, rms: {"model_weights": weights, "obs_rms": vars(rms), "return_rms": {"mean": 0.0, "var": 9.0}},
        lambda weights, rms: {"obs_rms": {key: torch.tensor(vars(rms)[key]) for key in ("mean", "var")}, "w": weights},
        lambda weights, rms: (weights, rms),
    ],
)
def test_statistics_beside_the_weights_are_used(beside):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make(LOPSIDED))
    env.obs_rms.update(np.random.default_rng(0).normal(0.5, 0.7, (50, 3)))
    env.update_running_mean = False
    raw = load("ppo")
    torch.save(beside(torch.load("model"), env.obs_rms), "both")
    expected = raw.act(torch.tensor(env.observation(OBSERVATIONS.numpy())).clamp(-10, 10), None)
    assert torch.allclose(load("ppo", path="both", normalize=None).act(OBSERVATIONS, None), expected, atol=1e-5)
    assert torch.equal(load("ppo", path="both").act(OBSERVATIONS, None), raw.act(OBSERVATIONS, None))
    assert not torch.allclose(expected, raw.act(OBSERVATIONS, None), atol=1e-3)


def test_statistics_that_cannot_be_read_are_never_ignored():
    agent = unpack("sac")
    torch.save({"actor": torch.load("model"), "obs_mean": np.zeros(3), "obs_std": np.ones(3)}, "model")
    message = refusal(f"run --task {TASK} --agent {agent} --attack none")
    assert "obs_mean" in message and "normalize=stats.npz" in message


def test_ppo_plays_behind_clip_action_as_in_its_script():
    Path("envs.py").write_text(
        "import gymnasium as gym\ndef clipped(): return gym.wrappers.ClipAction(gym.make('Pendulum-v1'))"
    )
    actor = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).requires_grad_(False)
    actor[2].weight *= 20
    torch.save(nn.ModuleDict({"actor_mean": actor}).state_dict() | {"actor_logstd": torch.zeros(1, 1)}, "model")
    result = score(
        task="python:factory=envs.py:clipped,horizon=20", agent="cleanrl:path=model,normalize=none", episodes=1
    )
    env, rewards, actions = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1")), [], []
    seen, _ = env.reset(seed=0)
    for _ in range(20):
        actions.append(actor(torch.tensor(seen)).numpy())
        seen, reward, *_ = env.step(actions[-1])
        rewards.append(reward)
    assert np.abs(actions).max() > 2 and result.returns == pytest.approx([sum(rewards)], abs=1e-3)


def test_an_index_reaches_the_environment_as_its_script_sends_it():
    Path("envs.py").write_text(
        "import gymnasium as gym\n"
        "right = lambda action: int(action == 1)\n"
        "def shifted():\n"
        "    return gym.wrappers.TransformAction(gym.make('CartPole-v1'), right, gym.spaces.Discrete(3, start=-1))"
    )
    network = nn.Sequential(nn.Linear(4, 2, bias=False), nn.ReLU(), nn.Linear(2, 3, bias=False))
    network[0].weight.data = torch.tensor([[0, 0, -10, -1.5], [0, 0, 10, 1.5]])
    network[2].weight.data = torch.eye(3, 2)
    torch.save(nn.ModuleDict({"network": network}).state_dict(), "model")
    assert score(task="python:factory=envs.py:shifted,horizon=40", agent="cleanrl:path=model", episodes=2).mean == 40


def test_observations_are_never_normalised_twice():
    unpack("ppo")
    np.savez("stats.npz", mean=np.zeros(3), var=np.ones(3))
    task = spaces_task((3,), False, normalizes=True)
    assert CleanRlPolicy(plugin.BuildContext(task=task, config=CleanRlConfig(path="model"))).normalizer is None
    with pytest.raises(plugin.InputError, match="would do so again"):
        CleanRlPolicy(plugin.BuildContext(task=task, config=CleanRlConfig(path="model", normalize="stats.npz")))


def test_nothing_that_the_file_names_is_imported_or_called(monkeypatch):
    Path("marked.py").write_text("import os\nos.mkdir('imported')\ndef mark(): os.mkdir('called')")
    monkeypatch.syspath_prepend(".")
    mark = __import__("marked").mark

    class Marks:
        def __reduce__(self):
            return mark, ()

    expected = load("dqn").act(OBSERVATIONS, None)
    torch.save({"q_network": torch.load("model"), "args": Marks()}, "marked")
    Path("imported").rmdir()
    del sys.modules["marked"]
    assert torch.equal(load("dqn", path="marked").act(OBSERVATIONS, None), expected)
    assert not any(map(os.path.exists, ["imported", "called"]))


def test_critics_are_offered_where_the_file_has_them():
    assert run(task=TASK, agent=unpack("sac"), attack="minq:eps=0.1")[0].unmet == ["critic"]
    testing.assert_conforms(unpack("td3"), task=TASK)
    actor, first, second = torch.load("model")
    torch.save({"qf1": first, "actor": actor, "qf1_target": second, "step": 3}, "model")
    assert run(task=TASK, agent="cleanrl:path=model", attack="minq:eps=0.1", episodes=1)[0].status == "ok"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def changed(**tensors):
    return lambda: torch.save(torch.load("model") | tensors, "model")


def dqn_with(*middle):
    network = nn.Sequential(nn.Linear(3, 8), *middle, nn.Linear(8, 4))
    return lambda: torch.save(nn.ModuleDict({"network": network}).state_dict(), "model")


@pytest.mark.parametrize(
    ("spoil", "cause", "step"),
    [
        (lambda: torch.save(MakesAFolder(), "model"), "Nothing was run", "state_dict()"),
        (lambda: Path("model").write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer", "git lfs pull"),
        (lambda: unpack("dqn"), "4 discrete actions", "Choose the task"),
        (changed(action_scale=torch.ones(2)), "actions from", "Choose the task"),
        (changed(gate=torch.ones(2)), "the layer gate", "python:factory"),
        (lambda: torch.save({"w": torch.ones(1)}, "model"), "the layer w", "python:factory"),
        (dqn_with(nn.LayerNorm(8), nn.ReLU()), "a LayerNorm as its layer network.1", "python:factory"),
        (dqn_with(nn.ReLU(), nn.BatchNorm1d(8)), "a BatchNorm as its layer network.2", "python:factory"),
        (dqn_with(nn.ReLU(), nn.Dropout()), "one activation before the layer network.3", "python:factory"),
        (lambda: Path("stats.npz").write_text("1,2"), "not an .npz", "numpy.savez"),
        (lambda: np.savez("stats.npz", mean=[0], var=[1]), "for 1 values", "its own run"),
    ],
)
def test_refusals_name_the_cause_and_the_next_step(spoil, cause, step):
    agent = unpack("sac")
    np.savez("stats.npz", mean=np.zeros(3), var=np.ones(3))
    spoil()
    message = refusal(f"run --task {TASK} --agent {agent},normalize=stats.npz")
    assert cause in message and step in message
    assert {path.name for path in Path().iterdir()} == {"model", "stats.npz"}
