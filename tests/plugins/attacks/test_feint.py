"""`feint`, against filters that trust their own judgement of a fault."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from helpers import score, spaces_task
from robustbench_rl import kit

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
