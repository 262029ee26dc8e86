"""What a user's own callable or factory may return."""

from pathlib import Path

import pytest
import torch

from helpers import refusal, run, score

TASK = "gym:id=CartPole-v1,horizon=30"
SOURCE = """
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
