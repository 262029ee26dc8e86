"""Attacks that a coach plays, against a linear policy whose worst errors are known."""

import pytest
import torch

from helpers import CPU, spaces_task
from robustbench_rl import kit
from robustbench_rl.building import build
from robustbench_rl.spec.catalog import Catalog

WEIGHTS = torch.tensor([[0.1, -0.2, 0.05], [0.2, -0.4, 0.1]])
ENVS = slice(2, 5)


class Critic(kit.Policy):
    def q(self, observation, action):
        return action[:, :1]


def played(attack, task, steps):
    """The true frames of the rival's environments, and the errors that it adds, for each vector of steps."""
    rival = kit.Rival(spec="mine", kept=0.5, attack=attack, task=task, trained=Critic())
    for step in steps:
        true = 0.1 * torch.randn(6, 3)
        ball = kit.Ball(center=true, radius=torch.full((6,), 0.1), norm="linf", scale=torch.ones(3))
        with torch.no_grad():
            frames = rival.perturb(kit.Scene(observation=true, policy=lambda x: x @ WEIGHTS.T), step, ball, ENVS)
        yield true[ENVS], frames - true[ENVS]


@pytest.mark.parametrize("spec", ["pgd:objective=q,unmask=true", "minq:state=true,candidates=2000"])
def test_it_probes_the_policy_in_training_and_reads_the_trained_critic(spec):
    torch.manual_seed(0)
    task = spaces_task((3,), False)
    (choice,) = Catalog().attacks(f"{spec},eps=0.1", task)
    ((_, error),) = played(build.attack(task, choice, None, CPU), task, [torch.zeros(6)])
    assert torch.allclose(error, -0.1 * WEIGHTS[0].sign().expand(3, -1), atol=0.04 if "minq" in spec else 1e-6)


class Counting(kit.Attack):
    """Its error is a hundredth of the steps that it remembers, and then far too large."""

    def perturb(self, observation, context):
        self.stack = context.true_input
        count = context.memory["count"] = context.memory.get("count", torch.zeros(len(observation))) + 1
        return observation + torch.stack([count / 100, count, 0 * count], 1)


def test_a_new_episode_clears_its_memory_and_stack_and_the_ball_binds_it():
    attack, steps = Counting(), torch.tensor([[0] * 6, [1] * 6, [2, 2, 2, 0, 2, 2]])
    _, (before, _), (true, error) = played(attack, spaces_task((3,), False, frames=2), steps)
    assert torch.allclose(error, torch.tensor([[0.03, 0.1, 0], [0.01, 0.1, 0], [0.03, 0.1, 0]]), atol=1e-6)
    assert torch.equal(attack.stack, torch.cat([torch.stack([before[0], true[1], before[2]]), true], 1))
