"""Each learner must solve a tiny task, and its loss must match its formula."""

import dataclasses
import math

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import distributions

import robustbench_rl
import toy_plugins
from helpers import score, task_of
from robustbench_rl_plugins.agents.actor_critic import ActorCritic, TanhGaussian
from robustbench_rl_plugins.defenses.camp import CampConfig
from robustbench_rl_plugins.defenses.camp.method import primary_loss
from robustbench_rl_plugins.defenses.noisynet.method import NoisyLinear

SMALL = "hidden=32,batch=64,gamma=0.8,validations=2"


@pytest.mark.parametrize(
    "agent",
    [
        f"sac:{SMALL},steps=500,warmup=200,lr=0.005",
        f"cql:{SMALL},steps=500,lr=0.005,actor_lr=0.005,alpha=0.02,weight=1",
    ],
)
def test_continuous_learners_reach_the_origin(agent):
    best, still = (score(agent=f"homing:gain={gain}", episodes=20).mean for gain in (5, 0))
    assert score(task="point", agent=agent, episodes=20).mean > best - 0.1 * (best - still)


def test_cql_undervalues_actions_that_the_data_lacks():
    gaps = {}
    for weight in (0, 5):
        weights = robustbench_rl.train(task="point", agent=f"cql:{SMALL},steps=200,weight={weight}", quiet=True)
        model = ActorCritic(task_of("point"), 32, 2)
        model.load_state_dict(weights.tensors())
        state = torch.tensor([[0.8, 0.8]] * 2)  # the data mostly heads home from here
        common, rare = model.q(state, torch.tensor([[-1.0, -1.0], [1.0, 1.0]])).mean(1).tolist()
        gaps[weight] = common - rare
    assert gaps[5] > gaps[0] + 0.3


@pytest.mark.parametrize(
    "defense", ["none", "gaussian-aug", "noisynet", "camp", "camp:form=slides", "camp:distill=true"]
)
def test_discrete_learners_reach_the_origin(defense):
    changes = {"make_envs": toy_plugins.Hoppers, "action_space": Discrete(4), "defaults": {"sigma": 0.02}}
    options = {"task": dataclasses.replace(task_of("point"), **changes), "episodes": 20}
    best = score(agent=lambda x: -x @ torch.tensor(toy_plugins.MOVES.T).float(), **options).mean
    random = score(agent=lambda x: torch.rand(len(x), 4), **options).mean
    agent = "dqn:hidden=32,batch=64,gamma=0.5,validations=3,steps=600,n_step=1,lr=0.005,envs=32"
    agent += ",target_every=20,validation_episodes=20"
    assert score(agent=agent, defense=defense, **options).mean > best - 0.1 * (best - random)


def test_tanh_gaussian_density_matches_torch():
    torch.manual_seed(0)
    actor, states = TanhGaussian(3, [8], 2).double(), torch.randn(5, 3).double()
    actions, densities = actor.sample(states, 4)
    mean, log_std = actor(states)
    squashed = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    assert torch.allclose(densities, squashed.log_prob(actions).sum(-1), atol=1e-5)


def test_camp_losses_by_hand():
    primary, reference = torch.tensor([[1.0, 0.0], [0.0, 3.0]]), torch.tensor([[math.log(3), 0.0], [1.0, 1.0 - 1e-6]])
    first, second = math.log(1 + math.e), math.log(1 + math.e**3)  # log-sum-exp of each row
    released = ((first - 1) + second) / 2 + 2 * (3 - 1)  # only the first row agrees, and η is 3
    slides = ((first - 0.75) + (second - 1.5)) / 2 + 2 * (5 - 1) / 2
    assert float(primary_loss(primary, reference, CampConfig(sigma=1, lam=2, form="released"))) == pytest.approx(
        released
    )
    config = CampConfig(sigma=1, lam=2, eta=5, form="slides")
    assert float(primary_loss(primary, reference, config)) == pytest.approx(slides, abs=1e-5)


def test_noisy_layers_are_noisy_only_in_training():
    torch.manual_seed(0)
    layer, x = NoisyLinear(0.5, 4, 1), torch.ones(1, 4)
    with torch.no_grad():
        outputs = torch.cat([layer(x) for _ in range(4000)])
        assert float(outputs.mean()) == pytest.approx(float(layer.eval()(x)), abs=0.03)
    spread = math.sqrt(2 / math.pi)  # E f(ε)² = E|ε|
    assert float(outputs.var()) == pytest.approx(0.25**2 * spread * (4 * spread + 1), rel=0.15)
