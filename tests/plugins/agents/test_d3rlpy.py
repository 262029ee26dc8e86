"""Our rebuild of d3rlpy's agents, against files and answers from d3rlpy itself: see files/make_d3rlpy_files.py."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from helpers import refusal, run, spaces_task
from own_files import LOPSIDED
from robustbench_rl import plugin, testing
from robustbench_rl_plugins.agents.d3rlpy import D3rlpyConfig
from robustbench_rl_plugins.agents.d3rlpy.method import D3rlpyPolicy

FILES = zipfile.Path(Path(__file__).parent / "files" / "d3rlpy.zip")
EXPECTED = json.loads((FILES / "expected.json").read_bytes())
AGENTS = [file.stem for file in FILES.iterdir() if file.suffix == ".d3" and "refused" not in file.stem]


def unpack(name):
    Path("agent.d3").write_bytes((FILES / f"{name}.d3").read_bytes())
    return "d3rlpy:path=agent.d3"


@pytest.mark.parametrize("name", AGENTS)
def test_actions_and_values_match_d3rlpys_own(name):
    unpack(name)
    expected, pixels = EXPECTED[name], "pixels" in name
    actions, observations = torch.tensor(expected["actions"]), torch.tensor(EXPECTED["images" if pixels else "vectors"])
    observations = observations / 255 if pixels else observations
    task = spaces_task(observations.shape[1:], actions.ndim == 1, observation_range=(0, 1) if pixels else None)
    policy = D3rlpyPolicy(plugin.BuildContext(task=task, config=D3rlpyConfig(path="agent.d3")))
    draws = iter(expected["draws"])

    def replay(shape):
        return torch.tensor(next(draws)).view(shape)

    output = policy.act(observations, SimpleNamespace(rng=SimpleNamespace(normal=replay, uniform=replay)))
    assert len(actions.unique(dim=0)) > 1 or len(set(expected["values"])) > 1
    assert ((output.argmax(1) if task.discrete else output) - actions).abs().max() <= 1e-5
    if expected["values"]:
        assert policy.q(observations, actions).mean(1).tolist() == pytest.approx(expected["values"], abs=1e-5)


def test_attacks_use_its_critics_and_its_scaler():
    task, attacks = f"gym:id={LOPSIDED}", ["minq:eps=0.1", "pgd:eps=0.1,units=policy-std"]
    searched, climbed = run(task=task, agent=unpack("cql"), attack=attacks, episodes=2)
    assert (searched.status, climbed.status) == ("ok", "ok")
    assert climbed.threat.scale == pytest.approx([0.501, 2.001, 1.001])
    assert run(task=task, agent=unpack("bc"), attack=attacks[0])[0].unmet == ["critic"]


@pytest.mark.parametrize("name", ["bcq", "crr"])
def test_agents_that_sample_conform(name):
    testing.assert_conforms(unpack(name), task=f"gym:id={LOPSIDED}")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def with_weights(weights):
    torch.save(weights, content := io.BytesIO())
    saved = pickle.loads(Path("agent.d3").read_bytes())
    Path("agent.d3").write_bytes(pickle.dumps(saved | {"torch": content.getvalue()}))


def test_a_module_that_the_file_names_is_not_imported(monkeypatch):
    Path("marked.py").write_text("import os\nos.mkdir('imported')")
    monkeypatch.syspath_prepend(".")
    command = f"run --task gym:id={LOPSIDED} --attack none --agent {unpack('cql')}"
    edited('"vector"', '"marked.Encoder"')
    assert "the encoder 'marked.Encoder'" in refusal(command)
    Path("agent.d3").write_bytes(b"cmarked\nAgent\n.")
    assert "refers to marked.Agent" in refusal(command)
    assert not Path("imported").exists()


def edited(old, new):
    saved = pickle.loads(Path("agent.d3").read_bytes())
    Path("agent.d3").write_bytes(pickle.dumps(saved | {"config": saved["config"].replace(old, new)}))


@pytest.mark.parametrize(
    ("spoil", "cause", "step"),
    [
        (lambda: Path("agent.d3").write_bytes(pickle.dumps(MakesAFolder())), "mkdir", "algo.save"),
        (lambda: Path("agent.d3").write_bytes(Path("agent.d3").read_bytes()[:999]), "not a whole file", "algo.save"),
        (lambda: with_weights({"policy": MakesAFolder()}), "more than tensors", "algo.save"),
        (lambda: torch.save({"policy": {}}, "agent.d3"), "save_model", "algo.save"),
        (lambda: unpack("nfq"), "4 discrete actions", "Choose the task"),
        (lambda: unpack("refused-geglu"), "geglu", "python:factory"),
        (lambda: edited('"cql"', '"decision_transformer"'), "decision_transformer", "python:factory"),
        (lambda: edited('"vector"', '"simba"'), "simba", "python:factory"),
        (lambda: edited('"standard"', '"mine"'), "scaler 'mine'", "python:factory"),
    ],
)
def test_refusals_name_the_cause_and_the_next_step(spoil, cause, step):
    agent = unpack("cql")
    spoil()
    message = refusal(f"run --task gym:id={LOPSIDED} --agent {agent}")
    assert cause in message and step in message
    assert [path.name for path in Path().iterdir()] == ["agent.d3"]
