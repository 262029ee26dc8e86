"""Every bundled plugin passes the conformance suite, and the suite catches what it says that it does."""

import dataclasses
import re

import numpy as np
import pytest
import stable_baselines3
import torch

import toy_plugins
from helpers import cli, cli_json, refusal, task_of
from own_files import LOPSIDED, write_hdf5
from robustbench_rl import kit, plugin, testing
from robustbench_rl.registry.discovery import installed

NEED_FILES = {"sb3", "d3rlpy", "cleanrl", "onnx", "python", "atari", "gym", "minari", "d4rl"}
# The whole search of auto has tests of its own.
SPECS = {"constant": "constant:action=1", "auto": "auto:effort=low"}
# Checking a robotics task would download its dataset, and a family's grades differ only in theirs.
BUNDLED = [
    each
    for each, package in installed().packages.items()
    if package == "robustbench-rl"
    and each.name not in NEED_FILES
    and not (each.kind == "task" and re.search("-(expert|medium|full)|kitchen", each.name))
]


@pytest.mark.parametrize("bundled", BUNDLED, ids=lambda each: f"{each.kind}-{each.name}")
@pytest.mark.slow
def test_bundled_plugins_conform(bundled, ladder_alone, monkeypatch):
    if bundled.name == "auto":
        monkeypatch.setattr("robustbench_rl.plugin.task.LADDER", (0.1,))
    testing.assert_conforms(SPECS.get(bundled.name, bundled.name), kind=bundled.kind)


@pytest.mark.slow
def test_bundled_loaders_conform(policy):
    task = f"gym:id={LOPSIDED}"
    stable_baselines3.TD3("MlpPolicy", LOPSIDED, buffer_size=10, seed=0).save("td3.zip")
    collected = cli_json(f"collect --task {task} --agent {policy} --steps 10")
    for spec in (task, write_hdf5(), "atari:id=PongNoFrameskip-v4,horizon=5", f"minari:id={collected['id']}"):
        testing.assert_conforms(spec)
    for spec in (policy, "sb3:path=td3.zip"):
        testing.assert_conforms(spec, task=task)


def failures(component):
    return {finding.check for finding in testing.check(component) if finding.problem}


def defense(function):
    class Faulty(kit.Filter):
        def forward(self, observation, state, context):
            return function(self, observation, state)

    return plugin.DefensePlugin(name="faulty", factory=lambda context: Faulty())


def remembers(self, observation, state):
    self.calls = getattr(self, "calls", 0) + 1
    return observation + 0.01 * self.calls, None


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (lambda self, x, state: (x, torch.zeros(50)), "shapes"),
        (lambda self, x, state: (x + float(np.random.default_rng().normal()), None), "seeding"),
        (remembers, "purity"),
        (lambda self, x, state: (x, x.detach().clone() if state is None else state.add_(1)), "purity"),
        (lambda self, x, state: (x.mul_(2), None), "purity"),
        (lambda self, x, state: (x - 0.1 * x.mean(0), None), "independence"),
        (lambda self, x, state: (x.detach(), None), "gradients"),
        (lambda self, x, state: (x.round(), None), "gradients"),
    ],
)
def test_faulty_filters_are_caught(function, check):
    found = failures(defense(function))
    assert check in found and (len(found) == 1 or check in ("shapes", "seeding"))


def test_state_outside_the_weights_is_caught():
    class Forgetful(toy_plugins.Drift):
        offset = 0.0

        def act(self, observation, context):
            return observation[:, :2] + self.offset

    class Learner(toy_plugins.DriftLearner):
        def __init__(self, context):
            super().__init__(context)
            self.model = Forgetful(context)
            self.model.offset = 1.0

    trainer = plugin.Trainer(learner=Learner)
    agent = plugin.AgentPlugin(name="forgetful", factory=Forgetful, config=toy_plugins.DriftConfig, trainer=trainer)
    assert failures(agent) == {"save and load"}


def windowed(length):
    """A filter whose learner draws this many consecutive frames of an episode."""

    class Scaled(kit.Filter):
        def __init__(self, context):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))

        def forward(self, observation, state, context):
            return self.gain * observation, None

    class Learner(kit.Learner):
        def __init__(self, context):
            self.model, self.context = Scaled(context), context

        def update(self, step):
            frames = torch.as_tensor(self.context.dataset.episodes[0].observations)
            start = int(torch.randint(len(frames) - length, ()))
            return {"loss": frames[start : start + length].square().mean()}

    parts = {"factory": Scaled, "config": plugin.TrainConfig, "trainer": plugin.Trainer(learner=Learner)}
    return plugin.DefensePlugin(name="windowed", needs=["dataset"], **parts)


def test_a_learner_that_needs_longer_episodes_is_told_so_once_and_checked_on_them():
    first, *others = testing.check(windowed(32))
    assert "needs longer episodes" in first.check and not first.problem
    assert [(each.task[:5], each.problem) for each in others] == [("long-", None)] * 12


def test_a_learner_that_cannot_train_fails_once():
    (finding,) = testing.check(windowed(1_000))
    assert finding.check == "training" and finding.problem and "--task" in finding.remedy


def test_faulty_tasks_are_caught():
    class SharedGenerator(toy_plugins.Points):
        def reset(self, slots, seeds):
            self.x[slots] = np.random.default_rng(seeds[0]).uniform(-1, 1, (len(slots), 2))
            return self.x[slots]

    for change, check in (({"make_envs": SharedGenerator}, "environments"), ({"min_return": 0}, "declarations")):
        task = dataclasses.replace(task_of("point"), **change)
        assert failures(plugin.TaskPlugin(name="faulty", factory=lambda config, task=task: task)) == {check}


def test_the_command_says_how_to_mend_a_failure():
    result = cli("check shift")
    assert result.exit_code == 1
    assert "exceeded its budget" in result.stdout and "To mend it: Return context.ball.project" in result.stdout
    assert cli("check shift:by=0.1").exit_code == 0
    assert "Did you mean 'shift'" in refusal("check shfit")


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_a_component_that_needs_one_protocol_can_be_checked(protocol):
    sound = defense(lambda self, observation, state: (observation, None))
    assert not failures(dataclasses.replace(sound, needs=[f"{protocol}-protocol"]))
