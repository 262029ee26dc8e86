"""Interval bounds hold at points that are sampled, and at points that are optimised to break them."""

import dataclasses
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from helpers import rng, spaces_task
from robustbench_rl import kit
from robustbench_rl.plugin import BuildContext, Unsupported
from robustbench_rl_plugins.agents.dqn import DqnConfig
from robustbench_rl_plugins.agents.dqn.network import QNetwork
from robustbench_rl_plugins.agents.ppo import PpoAgentConfig
from robustbench_rl_plugins.agents.ppo.policy import build

ROWS = 3


def test_a_small_network_by_hand():
    layers = kit.mlp([2, 2, 2])
    weights = {"0.weight": [[1, -2], [1, 1]], "0.bias": [0, 1], "2.weight": [[1, 3], [-1, 3]], "2.bias": [0, 5]}
    layers.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    box = torch.tensor([[0.0, 0.0]]), torch.tensor([[1.0, 1.0]])  # the hidden units lie in [0, 1] and [1, 3]
    assert torch.cat(kit.interval_bounds(layers, *box)).tolist() == [[3, 7], [10, 14]]
    assert torch.cat(kit.interval_bounds(layers, *box, torch.tensor([0]))).tolist() == [[0, 3], [0, 5]]


@pytest.mark.parametrize("layer", [nn.GELU(), type("Noisy", (nn.Linear,), {})(2, 2)])
def test_a_layer_that_they_do_not_know_is_refused(layer):
    with pytest.raises(Unsupported, match=type(layer).__name__):
        kit.interval_bounds([layer], torch.zeros(1, 2), torch.ones(1, 2))


def shaken(network):
    with torch.no_grad():
        for value in network.parameters():
            value.normal_(0, value[0].numel() ** -0.5)
        for name, value in network.named_buffers():
            if name.endswith(("mean", "std", "background")):
                value.uniform_(0.2, 1)
    return network


def ppo(memory):
    config = PpoAgentConfig(memory=memory, hidden=8)
    policy = shaken(build(BuildContext(task=spaces_task((5,), True), config=config)))
    scene = policy.scene(None, torch.randn(ROWS, policy.memory.size))
    return (5,), scene.policy, scene.bounds


def dqn(shape, **keys):
    task = dataclasses.replace(spaces_task(shape, True), observation_range=(0, 1))
    network = shaken(QNetwork(task, DqnConfig(hidden=8, **keys)))
    return shape, network, network.bounds


NETWORKS = {
    **{f"ppo {memory}": partial(ppo, memory) for memory in ("none", "averages", "lstm")},
    "dqn": partial(dqn, (5,)),
    "dqn dueling": partial(dqn, (2, 3), dueling=True, standardize=True),
    "dqn pixels": partial(dqn, (2, 36, 36), dueling=True, standardize=True),
    "dqn colour": partial(dqn, (36, 38, 3), cnn="nature"),
}


@pytest.mark.parametrize("name", NETWORKS)
@settings(max_examples=8)
@given(seed=st.integers(0, 999), eps=st.sampled_from([0, 1e-3, 0.03, 1]), relative=st.booleans())
def test_no_point_in_the_ball_passes_them(name, seed, eps, relative):
    torch.manual_seed(seed)
    shape, policy, bounds = NETWORKS[name]()
    ball = kit.Ball(
        center=torch.rand(ROWS, *shape), radius=eps * torch.rand(ROWS), norm="linf", scale=torch.rand(shape)
    )
    actions = torch.randint(4, (ROWS,)) if relative else None
    low, high = bounds(ball, actions)

    def checked(point):
        output = policy(point)
        output = output - output.gather(1, actions[:, None]) if relative else output
        assert (low - 1e-4 <= output).all() and (output <= high + 1e-4).all()
        return output

    for point in (*ball.sample(rng(ROWS, seed), 2), *ball.sample(rng(ROWS, seed), 2, surface=True)):
        checked(point)
    for sign in (-1, 1):
        point, chosen = ball.center, torch.randint(4, (ROWS, 1))
        for size in (1, 1, 0.5, 0.25, 0):
            point = point.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(sign * checked(point).gather(1, chosen).sum(), point)
            point = ball.project(point + ball.step(gradient, size * ball.radius))
    if eps == 0:
        assert torch.allclose(low, high, atol=1e-4)
