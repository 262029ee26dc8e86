"""Policies with memory, against a plain Gymnasium loop."""

from pathlib import Path

import gymnasium
import pytest
import torch

import robustbench_rl
from helpers import run, score
from robustbench_rl import kit, plugin

SOURCE = """
import torch
from robustbench_rl import kit

class Gru(kit.RecurrentPolicy):
    def __init__(self, observations, actions):
        super().__init__()
        self.cell, self.head = torch.nn.GRUCell(observations, 8, bias=False), torch.nn.Linear(8, actions, bias=False)

    def step(self, observation, state, context):
        state = self.cell(4 * observation, state)
        return 8 * self.head(state), state

def make(observation_space, action_space):
    torch.manual_seed(3)
    return Gru(observation_space.shape[0], action_space.n)
"""
CARTPOLE = {"task": "gym:id=CartPole-v1", "agent": "python:factory=gru.py:make"}


@pytest.fixture
def gru():
    Path("gru.py").write_text(SOURCE)
    names = {}
    exec(SOURCE, names)
    env = gymnasium.make("CartPole-v1")
    return names["make"](env.observation_space, env.action_space)


def plain_loop(step, seed):
    env, state, total, ended = gymnasium.make("CartPole-v1"), None, 0, False
    observation, _ = env.reset(seed=seed)
    while not ended:
        action, state = step(observation, state)
        observation, reward, *ends, _ = env.step(int(action))
        total, ended = total + reward, any(ends)
    return total


def test_it_scores_as_in_a_plain_loop_and_the_same_under_attacks_of_size_zero(gru):
    def step(observation, state):
        output, state = gru.step(torch.from_numpy(observation)[None], state, None)
        return output.argmax(), state

    expected = [plain_loop(step, seed) for seed in range(12)]
    forgetful = [plain_loop(lambda observation, _: step(observation, None), seed) for seed in range(12)]
    assert expected != forgetful and len(set(expected)) > 2
    results = run(**CARTPOLE, attack=["none", "mad:eps=0", "pgd:eps=0,steps=2", "apgd:eps=0,steps=2"], episodes=12)
    assert [result.returns for result in results] == [expected] * 4
    assert score(task=CARTPOLE["task"], agent=gru, episodes=12).returns == expected

    victim = robustbench_rl.load_victim(**CARTPOLE)

    def loaded(observation, memory):
        response, memory = victim.step(observation, memory)
        return response.action, memory

    assert [plain_loop(loaded, seed) for seed in range(12)] == expected


class Sum(kit.RecurrentPolicy):
    """Its action is a tenth of the sum of all that it has seen."""

    def step(self, observation, state, context):
        total = observation + (0 if state is None else state["total"])
        return -total / 10, {"total": total}


def test_a_probe_sees_the_attacked_memory_and_the_unattacked_one_and_has_gradients():
    class Watcher(kit.Attack):
        threat = plugin.Threat(kind="bounded", norm="linf", eps=0.5)

        def perturb(self, observation, context):
            true = context.memory["true"] = context.memory.get("true", 0) + observation
            point = observation.clone().requires_grad_()
            output = context.victim(point).output
            assert torch.allclose(output, -(true + 0.25 * context.step) / 10, atol=1e-5)
            assert torch.allclose(context.victim.undefended(context.true_input).output, -true / 10, atol=1e-5)
            assert torch.allclose(torch.autograd.grad(output.sum(), point)[0], torch.tensor(-0.1))
            return observation + 0.25

    assert score(task="point", agent=Sum(), attack=Watcher()).threat.max_used == pytest.approx(0.25)


def test_a_step_that_returns_no_state_is_named():
    class Forgetful(kit.RecurrentPolicy):
        def step(self, observation, state, context):
            return observation

    (result,) = run(task="point", agent=Forgetful(), attack="none", episodes=2)
    assert "returns a pair" in result.reason
