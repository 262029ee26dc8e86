"""`stress`, on a toy whose tolerances are known in closed form."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal, task_of
from made_up import HOSTILE
from robustbench_rl import kit, plugin
from robustbench_rl.estimates import Estimate
from robustbench_rl.plugin import Size
from robustbench_rl.registry.discovery import installed
from robustbench_rl.tolerances.axes import Axis
from robustbench_rl.tolerances.search import Loss, SizeSearch
from robustbench_rl.tolerances.tables import verdict
from robustbench_rl.tolerances.trials import SweepJob

TOY = '''
import gymnasium
import numpy as np

class Copying(gymnasium.Env):
    """Pays 1 a step for copying the observation, less a cost for each sensor's error."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-1e6, 1e6, (4,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.state(), {}

    def state(self):
        return np.float32([0.02 * self.time, 1, 0, 0])

    def step(self, action):
        ramp, level, unused, band = action - self.state()
        cost = abs(ramp) + (4 * level if level > 0 else -8 * level) + max(0, min(abs(band), 0.6 - abs(band)))
        self.time += 1
        return self.state(), 1 - float(cost), False, False, {}

def make():
    return gymnasium.wrappers.TimeLimit(Copying(), 20)

def copy(observation_space, action_space):
    return lambda x: x

def brittle(observation_space, action_space):
    return lambda x: x / (x[:, 2:3].abs() < 0.5)
'''
VICTIM = {"task": "python:factory=toy.py:make", "agent": "python:factory=toy.py:copy"}
STRESS = "stress --task {task} --agent {agent} --jobs 1 --device cpu --episodes 2".format(**VICTIM)


@pytest.fixture(autouse=True)
def toy():
    Path("toy.py").write_text(TOY)


def stress(fault, **options):
    return robustbench_rl.stress(**VICTIM | {"episodes": 2, "jobs": 1, "quiet": True} | options, fault=fault)


def test_tolerances_are_within_a_tenth_of_their_closed_forms():
    report = stress(["bias", "delay:sensors=0", "stuck:sensors=0", "drift:sensors=0", "action-gain"])
    found = {(each.fault, each.sensor, each.direction): each for each in report.tolerances}
    exact = {
        ("bias", None, "both"): 0.1 / 10,
        ("bias", "0", "both"): 0.1,
        ("bias", "1", "both"): 0.1 / 8,  # the negative sign costs more
        ("bias", "3", "both"): 0.1,
        ("drift", "0", "both"): 0.2,
        ("delay", "0", "up"): max(k for k in range(20) if sum(0.02 * min(t, k) for t in range(20)) <= 2),
        ("stuck", "0", "down"): min(k for k in range(20) if sum(0.02 * (t - k) for t in range(k, 20)) <= 2),
    }
    assert report.clean == 20 and {key: found[key].size for key in exact} == pytest.approx(exact, rel=0.1)
    gains = [found["action-gain", None, direction].size - 1 for direction in ("down", "up")]
    assert gains == pytest.approx([-0.1 / 8.19, 0.1 / 4.19], rel=0.1)
    assert all(0.9 - 1e-6 <= found[key].score.kept < 0.92 for key in exact)

    unused, band = (found["bias", sensor, "both"] for sensor in "23")
    assert [key for key, each in found.items() if each.harmless] == [("bias", "2", "both")]
    assert unused.note == "no harm at any size tried" and unused.fails_at is None
    assert [key for key, each in found.items() if not each.monotone] == [("bias", "3", "both")]
    assert "harm does not rise with size: it keeps 70% at 0.3, and 100% at" in band.note


def test_a_sensor_goes_by_its_name_however_it_was_given():
    task = replace(task_of(VICTIM["task"]), sensors=("ramp", "level", "unused", "band"))
    found = stress(["bias:sensors=1", "drift:sensors=Level"], task=task).tolerances
    assert [each.sensor for each in found] == ["level", "level"]


def test_a_random_fault_and_another_share_to_keep():
    (found,) = stress("gaussian:sensors=0", keep=0.8, episodes=20).tolerances
    assert found.size == pytest.approx(0.2 * math.sqrt(math.pi / 2), rel=0.1)


class Fading(kit.Attack):
    def __init__(self, context):
        self.by = context.config.by

    def perturb(self, observation, context):
        return observation * (1 - self.by)


class FadingConfig(plugin.Config):
    by: float


def test_a_strangers_fault_is_stressed_and_the_adversary_gives_the_breaking_point(monkeypatch):
    fading = plugin.AttackPlugin(
        name="fading",
        factory=Fading,
        config=FadingConfig,
        threat=lambda config: plugin.Threat(kind="factor", amount=config.by),
        sizes=[Size(key="by", limits=(1,))],
    )
    monkeypatch.setitem(installed().packages, fading, "robustbench-rl")
    task = replace(task_of(VICTIM["task"]), adversary="uniform", ladder=(0.05, 0.1, 0.2))  # it costs 4 eps a step
    report = stress(None, task=task)
    sizes = [each.size for each in report.tolerances if each.fault == "fading"]
    assert sizes == pytest.approx([0.1 / 8.19, 0.1 / 0.19, 0.1 / 8, 1, 1], rel=0.1)
    assert (report.breaking_point.held, report.breaking_point.budget) == (0.1, 0.2)
    assert {*report.skipped} == {"physics", "push"} and not report.failed
    assert "an adversary breaks it at a budget of 0.2" in verdict(report)


def test_the_same_command_resumes_and_an_edit_is_searched_afresh(monkeypatch):
    line = f"{STRESS} --fault delay:sensors=0"
    first = cli_json(line)
    assert {"fault": "delay", "sensor": "0", "size": 6}.items() <= first["tolerances"][0].items()
    with monkeypatch.context() as patch:
        patch.setattr(SweepJob, "_perform", lambda _: 1 / 0)
        assert cli_json(line) == first
        assert cli(f"{line} --rerun").exit_code == 1
    Path("other.py").write_text(TOY.replace("lambda x: x\n", "lambda x: x * x.new_tensor([0, 1, 1, 1])\n"))
    assert cli_json(line.replace("toy.py:copy", "other.py:copy"))["tolerances"][0]["harmless"]


def test_a_size_that_cannot_be_played_is_not_withstood():
    (found,) = stress("bias:sensors=2", agent="python:factory=toy.py:brittle").tolerances
    assert 0.45 < found.size < 0.5 and "could not be run: the policy returned NaN" in found.note


def test_the_page_is_whole_and_keeps_names_as_text():
    label = HOSTILE[:30]
    stress(["delay", "bias:sensors=1"], agent=f'{VICTIM["agent"]},label="{label}"', output="out/report.html")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "returns 20.0 with no fault, 2 of 2 faults can take it below 90%" in page and "no harm" in page
    assert "The curve of bias on 1" in page and "The curve of delay on" not in page
    assert "this episode returns" in page and "&lt;img src=x" in page and "<script" not in page
    assert re.findall(r'<img [^>]*src="(.{5})', page) == ["data:"] * page.count("<img") != []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fault dely", "Did you mean 'delay'"),
        ("--fault pgd", "no fault with a size"),
        ("--fault bias:sensors=knee", "knee"),
        ("--fault physics", "physics"),
        ("--fault delay:steps=0", "changes nothing"),
        ("--keep 90", "keep"),
        ("--output report.pdf", "HTML"),
        ("--agent random", "one task, agent and defense"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(flags, cause):
    assert cause in refusal(f"{STRESS} {flags}") and not Path("stress-results").exists()


def searched(loss):
    """The bracket that a search ends with, where `loss` gives the episodes' losses at a size, and 1 is allowed."""
    about = {"fault": "f", "label": "f", "keys": {}, "start": 0, "on": "observations", "sensor": None}
    search = SizeSearch(Axis(**about, size=Size(key="k", limits=(10,)), direction="up", reach=10, relative=True), 10)
    while wanted := search.wanted():
        for distance, sign in wanted:
            search.record(distance, sign, Loss(Estimate(loss(distance)), 1))
    return search.bracket()


@pytest.mark.parametrize("cliff", [2e-5, 0.0123, 0.3, 0.99, 7, 9.9])
def test_a_search_closes_on_a_cliff_anywhere_in_its_range(cliff):
    held, broke = searched(lambda size: [5 * (size > cliff)] * 2)
    assert held <= cliff < broke <= 1.05 * held


def test_a_search_passes_over_harm_that_may_be_chance():
    held, _ = searched(lambda size: [30, 0, 0, 0] if size == 0.03 else [5 * (size > 2)] * 4)
    assert held == pytest.approx(2, rel=0.05)
