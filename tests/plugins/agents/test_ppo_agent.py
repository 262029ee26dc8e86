"""The agent `ppo`: its formulas by hand, and tiny tasks that it must solve."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import robustbench_rl
import toy_plugins
from helpers import score, task_of
from robustbench_rl import kit, testing
from robustbench_rl_plugins.agents.ppo.method import PpoLearner
from robustbench_rl_plugins.agents.ppo.moments import RunningMoments

SMALL = "ppo:hidden=16,envs=32,gather=20,batch=160,epochs=3,lr=0.01,gamma=0.8,validations=1"


def test_running_moments_are_those_of_all_the_rows():
    rows = torch.randn(50, 3, generator=torch.Generator().manual_seed(0)).cumsum(0) * torch.tensor([1, 100, 0])
    moments = RunningMoments(3)
    for part in rows.split([1, 20, 29]):
        moments.add(part)
    assert torch.allclose(moments.mean, rows.mean(0))
    assert moments.std.tolist() == pytest.approx([*rows.numpy().std(0)[:2], 1], rel=1e-5)


def test_it_reaches_the_origin():
    best, still = (score(agent=f"homing:gain={gain}", episodes=20).mean for gain in (5, 0))
    assert score(task="point", agent=f"{SMALL},steps=30", episodes=20).mean > best - 0.1 * (best - still)


def test_its_critic_and_std_are_those_of_the_task():
    """An episode is one step, which pays 50·(x + 2·action), and x is uniform from −1 to 1."""

    class Bandits(toy_plugins.Points):
        def step(self, slots, actions):
            reward = 50 * (self.x[slots, 0] + 2 * actions[:, 0])
            return self.x[slots], reward, np.ones(len(slots), bool), np.zeros(len(slots), bool)

    task = dataclasses.replace(task_of("point"), make_envs=Bandits)
    agent = "ppo:hidden=16,envs=32,gather=8,batch=16,epochs=1,lr=0.01,entropy=1,validations=1,steps=20"
    policy = robustbench_rl.load_victim(task=task, agent=agent).policy
    values = policy.q(torch.tensor([[0.5, 0.0], [-0.5, 0.0]]), torch.tensor([[1.0, 0.0], [-1.0, 0.0]]))
    assert values[:, 0].tolist() == pytest.approx([125, -125], abs=15)
    assert policy.obs_std.tolist() == pytest.approx([1 / math.sqrt(3)] * 2, rel=0.05)


def test_a_least_scale_is_added_to_each_std_in_quadrature():
    plain, floored = (
        robustbench_rl.load_victim(task="point", agent=f"{SMALL},steps=2,least_scale={scale}").policy.obs_std
        for scale in (0, 3)
    )
    assert torch.allclose(floored**2, plain**2 + 9)


def test_the_rate_holds_and_then_falls(monkeypatch):
    progress = []
    monkeypatch.setattr(kit.Adam, "decay", lambda self, share: progress.append(share))
    robustbench_rl.load_victim(task="point", agent=f"{SMALL},steps=8,hold=0.5")
    assert progress[::3] == [0, 0, 0, 0, 0, 0.25, 0.5, 0.75]


def test_the_end_penalty_rises_and_falls_on_terminations_alone(monkeypatch):
    rewards, scaled = [], PpoLearner._scaled
    monkeypatch.setattr(PpoLearner, "_scaled", lambda *given: rewards.append(given[1]) or scaled(*given))
    robustbench_rl.load_victim(task="cartpole-1", agent="ppo:steps=5,validations=1,lr=1e-9,end_penalty=10")
    assert [each.unique().tolist() for each in rewards] == [[1], [1], [-4, 1], [-9, 1], [-9, 1]]
    rewards.clear()
    robustbench_rl.load_victim(task="point", agent=f"{SMALL},steps=5,end_penalty=1000")  # it only runs out of time
    assert len(rewards) == 5 and torch.stack(rewards).min() > -100


def test_it_reaches_the_origin_by_discrete_actions():
    task = dataclasses.replace(task_of("point"), make_envs=toy_plugins.Hoppers, action_space=Discrete(4))
    best = score(task=task, agent=lambda x: -x @ torch.tensor(toy_plugins.MOVES.T).float(), episodes=20).mean
    random = score(task=task, agent=lambda x: torch.rand(len(x), 4), episodes=20).mean
    assert score(task=task, agent=f"{SMALL},steps=30", episodes=20).mean > best - 0.1 * (best - random)


class Cues(toy_plugins.Points):
    """The first frame shows a side and the others are blank. The third step pays 1 for choosing that side."""

    def reset(self, slots, seeds):
        self.x[slots] = [(seed % 2, 0) for seed in seeds]
        return np.eye(2)[self.x[slots, 0].astype(int)]

    def step(self, slots, actions):
        self.x[slots, 1] += 1
        side, step = self.x[slots].T
        return np.zeros((len(slots), 2)), (step == 3) * (actions == side) * 1.0, step == 3, step < 0


@pytest.mark.parametrize(("memory", "expected"), [("none", 0.5), ("averages", 1), ("lstm", 1)])
def test_only_a_memory_recalls_a_cue(memory, expected):
    task = dataclasses.replace(task_of("point"), make_envs=Cues, action_space=Discrete(2))
    assert score(task=task, agent=f"{SMALL},steps=10,memory={memory}", episodes=20).mean == expected


def test_it_trains_in_the_practice_environments_and_is_validated_in_the_real_ones():
    class Generous(toy_plugins.Points):
        def step(self, slots, actions):
            frames, rewards, *ends = super().step(slots, actions)
            played.append(len(slots))
            return frames, rewards + 1_000, *ends

    played, task = [], dataclasses.replace(task_of("point"), make_practice_envs=Generous)
    card = robustbench_rl.train(task=task, agent=f"{SMALL},steps=2", quiet=True).card
    assert sum(played) == card.budget["env_steps"] == 2 * 32 * 20 and card.validation_return < 0


@pytest.mark.parametrize("memory", ["none", "averages", "lstm"])
def test_it_conforms(memory):
    testing.assert_conforms(f"ppo:memory={memory},envs=3,gather=18,epochs=1")
