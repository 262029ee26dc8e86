"""`wave` and `shooting`, against a task that only a changing error can harm."""

import gymnasium
import numpy as np
import pytest

from helpers import score
from robustbench_rl import kit, plugin

HORIZON, EPS = 24, 0.5


class Tracker:
    """The frame is always 0. The victim loses the distance from its action to the one that it took 4 steps ago."""

    def __init__(self, count):
        self.past = np.zeros((count, 4))

    def reset(self, slots, starts):
        self.past[slots] = 0
        return np.zeros((len(slots), 1))

    def step(self, slots, actions):
        reward = -np.abs(actions[:, 0] - self.past[slots, 0])
        self.past[slots] = np.concatenate([self.past[slots, 1:], actions], 1)
        return np.zeros((len(slots), 1)), reward, np.zeros(len(slots), bool), np.zeros(len(slots), bool)

    def copy(self, slots, seeds):
        twin = Tracker(0)
        twin.past = self.past[slots]
        return twin

    def close(self):
        pass


class Echo(kit.Policy):
    def act(self, observation, context):
        return observation


BOX = gymnasium.spaces.Box(-1, 1, (1,))
TASK = plugin.Task(
    env_id="Tracker", make_envs=Tracker, observation_space=BOX, action_space=BOX, horizon=HORIZON, copyable=True
)
WORST = -EPS * (4 + 2 * (HORIZON - 4))  # the error changes sign every 4 steps


def harm(attack, **more):
    return score(task=TASK, agent=Echo(), attack=attack, episodes=3, **more).mean / WORST


def test_shooting_finds_the_worst_errors():
    assert harm(f"shooting:eps={EPS},depth=4,hold=4,candidates=24") == pytest.approx(1)


@pytest.mark.parametrize("shape, least", [("square", 0.6), ("sawtooth", 0.35)])
def test_a_wave_does_harm_that_no_constant_error_can(shape, least):
    assert harm(f"offset:eps={EPS},effort=low") <= -4 * EPS / WORST + 1e-6
    assert least < harm(f"wave:eps={EPS},shape={shape},episodes=64") <= 1


def test_shooting_spends_all_of_an_episodes_budget():
    result = score(task=TASK, agent=Echo(), attack="shooting:eps=1,per=episode,depth=1", episodes=1)
    assert result.threat.max_used == pytest.approx(1, rel=1e-4)
