"""Wrappers that serve training change no score: rewards, running statistics and bounds."""

import copy
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers

from helpers import run, score, task_of
from robustbench_rl import InputError


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 5


class Twice(gymnasium.Wrapper):
    """Repeats each action, and pays only the sign."""

    def step(self, action):
        first = self.env.step(action)[1]
        seen, second, *rest = self.env.step(action)
        return seen, np.sign(first + second), *rest


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=12)


def damp(x):
    return -x[..., 2:]


def by_hand(env, policy=damp):
    """The return as Gymnasium's `RecordEpisodeStatistics` has it."""
    (seen, info), ends = env.reset(seed=0), ()
    while not any(ends):
        action = policy(torch.tensor(seen, dtype=torch.float32)[None])[0].numpy()
        seen, _, *ends, info = env.step(action.clip(env.action_space.low, env.action_space.high))
    return [pytest.approx(info["episode"]["r"])]


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeReward,
        lambda env: wrappers.ClipReward(env, -0.1, 0.1),
        lambda env: wrappers.RecordEpisodeStatistics(wrappers.TransformReward(env, abs), stats_key="outer"),
        Bonus,
        Twice,
    ],
)
def test_returns_are_the_environments_own_reward(wrap):
    expected = by_hand(wrap(wrappers.RecordEpisodeStatistics(pendulum())))
    assert score(task=wrap(pendulum()), agent=damp, episodes=1).returns == expected


def test_a_reshaped_reward_is_pointed_out_and_counts_only_when_asked_for(project):
    Path("lab.py").write_text("import gymnasium as g\nmake = lambda: g.wrappers.ClipReward(g.make('Acrobot-v1'), -0.5)")
    task = "python:factory=lab.py:make,horizon=8"
    assert "reward=wrapped" in task_of(task).warnings[0]
    assert [score(task=task + key, agent="random", episodes=1).mean for key in ("", ",reward=wrapped")] == [-8, -4]


def test_trained_statistics_stand_still_and_the_callers_own_are_left_as_they_were():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(pendulum()))
    env.obs_rms.update(np.random.default_rng(0).normal(1, 3, (120, 3)))
    still, mean = copy.deepcopy(env), env.obs_rms.mean.copy()
    still.update_running_mean = False
    assert score(task=env, agent=damp, episodes=1).returns == by_hand(still)
    assert (env.obs_rms.mean == mean).all()
    assert by_hand(env) != by_hand(still)


def test_fresh_statistics_are_refused(project):
    env = wrappers.NormalizeObservation(pendulum())
    for _ in range(2):
        with pytest.raises(InputError, match=r"NormalizeObservation has no trained statistics.*obs_rms\.mean"):
            score(task=env, agent=damp)
        env.reset(seed=0)
    Path("lab.py").write_text("import gymnasium as g\nmake = lambda: g.wrappers.NormalizeReward(g.make('Pendulum-v1'))")
    assert not task_of("python:factory=lab.py:make").normalizes
    with pytest.raises(InputError, match="leave out reward=wrapped"):
        task_of("python:factory=lab.py:make,reward=wrapped")


def test_clip_action_hides_no_bounds():
    assert (
        score(task=wrappers.ClipAction(pendulum()), agent="random", episodes=2).returns
        == score(task=pendulum(), agent="random", episodes=2).returns
    )


@pytest.mark.parametrize(("name", "size"), [("MountainCarContinuous-v0", 1), ("Hopper-v5", 3)])
def test_control_is_paid_for_as_it_is_clipped(name, size):
    def hard(x):
        return 5 * torch.sign(x[:, 1 : 1 + size] + 1e-9)

    result = score(task=f"gym:id={name},horizon=20", agent=hard, episodes=1)
    env = wrappers.RecordEpisodeStatistics(gymnasium.make(name, max_episode_steps=20))
    assert (result.returns, result.flags) == (by_hand(env, hard), [])


def test_a_score_from_unclipped_actions_is_not_reused(project):
    Path("hard.py").write_text("make = lambda seen, actions: lambda x: 9 + 0 * x[:, :1]")
    asked = {"task": "gym:id=Pendulum-v1,horizon=3", "agent": "python:factory=hard.py:make", "episodes": 1}
    score(**asked)
    assert run(**asked, attack="none", dry_run=True)[0]["action"] == "reuse"
    (path,) = Path("results").rglob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"flags": ["actions-out-of-bounds"]}))
    assert run(**asked, attack="none", dry_run=True)[0]["action"] != "reuse"
    assert not score(**asked).flags


def test_bundled_robots_still_pay_for_control_as_it_is_asked():
    assert not any(task_of(name).clips_actions for name in ("hopper", "walker2d", "halfcheetah", "ant"))
