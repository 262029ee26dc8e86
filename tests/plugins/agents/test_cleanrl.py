"""Our rebuild of CleanRL's networks, against answers from its own scripts: see files/make_cleanrl_files.py."""

import json
import os
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from helpers import refusal, rng, run, spaces_task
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


@pytest.mark.parametrize(
    ("spoil", "cause", "step"),
    [
        (lambda: torch.save(MakesAFolder(), "model"), "Nothing was run", "state_dict()"),
        (lambda: Path("model").write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer", "git lfs pull"),
        (lambda: unpack("dqn"), "4 discrete actions", "Choose the task"),
        (changed(action_scale=torch.ones(2)), "actions from", "Choose the task"),
        (changed(gate=torch.ones(2)), "the layer gate", "python:factory"),
        (lambda: torch.save({"w": torch.ones(1)}, "model"), "the layer w", "python:factory"),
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
