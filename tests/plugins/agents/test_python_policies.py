"""What a user's own callable or factory may return."""

from pathlib import Path

import pytest
import torch

from helpers import refusal, run, score

TASK = "gym:id=CartPole-v1,horizon=30"
SOURCE = """
import functools
import torch
from robustbench_rl import kit

def lean(x):
    return 10 * x[:, 2] + 1.5 * x[:, 3]

class Valued(kit.Policy):
    def act(self, observation, context):
        return torch.stack([-lean(observation), lean(observation)], 1)

    def q(self, observation, action):
        return self.act(observation, None).gather(1, action[:, None])

def valued(*spaces):
    return Valued()

def indices(*spaces):
    return lambda x: (lean(x) > 0).long()

def from_one(*spaces):
    return lambda x: (lean(x) > 0) + 1

def with_state(*spaces):
    return lambda x: (Valued().act(x, None), None)

class Learning(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, x):
        return Valued().act(torch.nn.functional.dropout(self.norm(x), 0.5, self.training), None)

    def act(self, x):
        return self.forward(x)

GLOBAL = Learning()

def closure(*spaces):
    network = Learning()
    return lambda x: network(x)

def method(*spaces):
    return Learning().act

def by_global(*spaces):
    return lambda x: GLOBAL.act(x)

def by_partial(*spaces):
    return functools.partial(Learning.act, Learning())

def scripted(*spaces):
    network = torch.jit.script(torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout()))
    return lambda x: Valued().act(network(x), None)

def nested(*spaces):
    parts = {"networks": [Learning()]}
    return lambda x: parts["networks"][0](x)
"""


@pytest.fixture(autouse=True)
def module():
    Path("mine.py").write_text(SOURCE)
    exec(SOURCE, names := {})
    return names


@pytest.mark.parametrize(
    "form", [torch.Tensor.long, lambda x: x.numpy(), lambda x: x[:, None].float(), torch.Tensor.tolist]
)
def test_indices_play_as_the_scores_that_they_came_from(module, form):
    asked = {"task": TASK, "attack": "gaussian:eps=0.5", "episodes": 4}
    indices = score(agent=lambda x: form(module["lean"](x) > 0), **asked)
    assert indices.returns == score(agent=module["Valued"](), **asked).returns
    assert len(set(indices.returns)) > 1


def test_indices_are_searched_and_never_climbed():
    attacks = ["none", "mad:eps=0.3", "pgd:eps=0.3", "apgd:eps=0.3,per=episode", "minq:eps=0.3"]
    clean, searched, *climbed, valued = run(
        task=TASK, agent="python:factory=mine.py:indices", attack=attacks, episodes=4
    )
    assert searched.mean < clean.mean
    assert [(each.status, "no gradient" in each.reason) for each in climbed] == [("skipped", True)] * 2
    assert valued.unmet == ["critic"]


def test_an_index_that_is_no_action_is_refused():
    message = refusal(f"run --task {TASK} --agent python:factory=mine.py:from_one")
    assert "returned 2" in message and "from 0 to 1" in message


def test_a_factorys_critic_serves_as_the_live_objects_does(module):
    asked = {"task": TASK, "attack": "minq:eps=0.3,state=true", "episodes": 4}
    made = score(agent="python:factory=mine.py:valued", **asked)
    assert made.returns == score(agent=module["Valued"](), **asked).returns
    assert made.mean < 30


@pytest.mark.parametrize("factory", ["closure", "method", "by_global", "by_partial", "scripted", "nested"])
def test_a_network_in_training_mode_inside_a_function_plays_as_in_eval(module, factory):
    asked = {"task": TASK, "attack": "gaussian:eps=0.5", "episodes": 4}
    expected = score(agent=module["Learning"]().eval(), **asked).returns
    assert score(agent=f"python:factory=mine.py:{factory}", **asked).returns == expected


def test_the_callers_own_network_is_left_in_training_mode_and_learns_nothing(module):
    network = module["Learning"]()
    assert score(task=TASK, agent=lambda x: network(x), episodes=4).mean == 30
    assert network.training and network.norm.training and network.norm.num_batches_tracked == 0


def test_a_tuple_is_refused_as_a_tuple():
    message = refusal(f"run --task {TASK} --attack none --agent python:factory=mine.py:with_state")
    assert "a tuple" in message and "RecurrentPolicy" in message and "another environment" not in message
