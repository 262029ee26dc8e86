"""`label=`, from a spec to a stored result."""

from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal, run, score
from robustbench_rl import plugin
from robustbench_rl.registry.discovery import installed

DRIFT = "drift:steps=2,validations=1"


def stored_labels():
    return [result.labels for result in robustbench_rl.load_results()]


def test_a_label_trains_and_scores_nothing_and_names_all_of_its_victims_results(monkeypatch):
    plain = run(agent=DRIFT, attack=["none", "bump"], episodes=4)
    monkeypatch.setattr("robustbench_rl.jobs.runner.Runner._score", pytest.fail)
    options = {"attack": "bump", "episodes": 4, "train": False}
    named = score(agent=f'{DRIFT},Label="Ours, é"', **options)
    assert named.labelled({}) == plain[1] and stored_labels() == [{"agent": "Ours, é"}] * 2
    assert score(agent=DRIFT, **options).labels == {"agent": "Ours, é"}
    score(agent=f'{DRIFT},label=""', **options)
    assert stored_labels() == [{}, {}]


@pytest.mark.slow
def test_it_survives_a_suite_workers_a_rerun_and_verify():
    Path("suite.toml").write_text(
        'agent = "homing:gain=1,gain=2,label=Homer"\nattack = "none"\n'
        'defense = ["none:label=Plain", "smoothing:sigma=0.1+ema:label=Avg"]'
    )
    shown = cli("run --suite suite.toml --jobs 2").stdout
    assert all(words in shown for words in ("Homer (homing:gain=2) on point", "Plain", "smoothing:sigma=0.1+Avg"))
    before = stored_labels()
    assert len(before) == 4 and all(each.keys() == {"agent", "defense"} for each in before)
    run(agent="homing:gain=2", attack="none", rerun=True)
    verdicts = cli_json("verify results --jobs 1")
    assert [(each["status"], each["result"]["labels"]) for each in verdicts] == [("agrees", each) for each in before]


def test_a_plugins_own_key_called_label_keeps_its_meaning(monkeypatch):
    class TaggedConfig(plugin.Config):
        label: int = 0

    homing = installed().find(plugin.AgentPlugin, "homing")
    tagged = plugin.AgentPlugin(name="tagged", factory=homing.factory, config=TaggedConfig)
    monkeypatch.setitem(installed().packages, tagged, "robustbench-rl")
    cells = run(task="point", agent="tagged:label=1,label=2,@label=Mine", attack="none")
    assert [(each.agent, each.labels) for each in cells] == [(f"tagged:label={i}", {"agent": "Mine"}) for i in (1, 2)]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--agent homing:label=a,label=b", "more than one label"),
        ("--agent homing:label=a --agent homing:label=b", "labelled both 'a' and 'b'"),
        (f"--agent homing:label={'x' * 61}", "at most 60"),
        ("--agent homing:label=a\u202eb", "printable"),
        ("--agent homing --attack none:label=a", "Only an agent or a defense"),
    ],
)
def test_bad_labels_are_refused(flags, reason):
    assert reason in refusal(f"run {flags}")
