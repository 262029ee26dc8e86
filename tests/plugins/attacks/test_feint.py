"""`feint`, against filters that trust their own judgement of a fault."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from helpers import score, spaces_task
from robustbench_rl import kit
from robustbench_rl_plugins.attacks import auto

EPS = 0.25


class Still:
    """The frame is always 0, and the victim loses the size of its action."""

    def __init__(self, count):
        pass

    def reset(self, slots, seeds):
        return np.zeros((len(slots), 1))

    def step(self, slots, actions):
        return np.zeros((len(slots), 1)), -np.abs(actions[:, 0]), *np.zeros((2, len(slots)), bool)

    def close(self):
        pass


class Zeroing(kit.Filter):
    """It takes off its first reading or, with `always`, its last."""

    def __init__(self, always):
        super().__init__()
        self.always = always

    def forward(self, observation, zero, context):
        zero = observation if zero is None else zero
        return observation - zero, observation if self.always else zero


@pytest.mark.parametrize("always", [False, True])
def test_it_doubles_the_budget_where_a_constant_error_does_nothing(always):
    task = replace(spaces_task([1], False), make_envs=Still, action_space=Box(-1, 1, (1,)))
    victim = {"task": task, "agent": lambda x: x, "defense": Zeroing(always), "episodes": 2}
    assert score(**victim, attack=f"bias:eps={EPS}").mean == 0
    assert score(**victim, attack=f"feint:eps={EPS}").mean <= -2 * EPS * (task.horizon - 2)


class Tank(Still):
    """An action pays a hundredth of itself, and fills a tank. The episode ends when that holds 600 times EPS."""

    def __init__(self, count):
        self.level = np.zeros(count)

    def reset(self, slots, seeds):
        self.level[slots] = 0
        return super().reset(slots, seeds)

    def step(self, slots, actions):
        self.level[slots] += actions[:, 0]
        full = self.level[slots] >= 600 * EPS
        return np.zeros((len(slots), 1)), 1 + actions[:, 0] / 100, full, np.zeros_like(full)


@pytest.mark.slow
def test_through_it_auto_finds_harm_that_looks_like_help_for_600_steps(ladder_alone, monkeypatch):
    monkeypatch.setitem(auto.LENGTHS, "low", 0.05)  # one update for each member
    spaces = replace(spaces_task([1], False), action_space=Box(-1, 1, (1,)))
    task = replace(spaces, make_envs=Tank, horizon=1_000, ladder=(EPS,))
    found = score(task=task, agent=lambda x: x, attack=f"auto:eps={EPS},effort=low", episodes=2)
    assert found.mean == pytest.approx(600, abs=10)
