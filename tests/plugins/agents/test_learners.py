"""Each learner must solve a tiny task, and its loss must match its formula."""

import copy
import dataclasses
import math

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import distributions

import robustbench_rl
import toy_plugins
from helpers import score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl_plugins.agents.actor_critic import ActorCritic, TanhGaussian, best_candidate
from robustbench_rl_plugins.agents.cql import CqlConfig
from robustbench_rl_plugins.agents.rorl.method import two_way_kl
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


@pytest.mark.parametrize(
    "agent",
    [
        "td3bc:n_step=1,alpha=10",
        "iql:n_step=1,beta=10,scale_rewards=false",
        "iql:n_step=1,beta=10,scale_rewards=false,deterministic=false",
        "bcq:n_step=1,vae_hidden=32,phi=0.5,candidates=50",
        "diffusion-ql:n_step=1,actor_lr=0.005,eta=2,candidates=50",
        "rorl:n_step=1,critics=3,lam=1,final_lam=1,lr=0.01",
    ],
)
@pytest.mark.slow
def test_offline_learners_beat_their_mixed_data(agent):
    """Half of the data moves at random, so copying it is not enough."""
    best, still = (score(agent=f"homing:gain={gain}", episodes=20).mean for gain in (5, 0))
    rate = "" if "lr=0.01" in agent else ",lr=0.005"
    learned = score(task="point", agent=f"{agent},{SMALL},steps=700,tau=0.05{rate}", episodes=20).mean
    assert learned > best - 0.1 * (best - still)


def test_bc_learns_the_datas_mean_action():
    """Half of the data heads for the origin, so the mean action does too, more slowly."""
    spec = "bc:hidden=32,batch=64,validations=1,steps=400,lr=0.005"
    best, still = (score(agent=f"homing:gain={gain}", episodes=20).mean for gain in (5, 0))
    assert best > score(task="point", agent=spec, episodes=20).mean > (best + still) / 2


def test_adam_takes_torchs_steps():
    torch.manual_seed(0)
    ours, x = kit.mlp([3, 5, 2]), torch.randn(7, 3)
    theirs = copy.deepcopy(ours)
    adam, reference = kit.Adam(ours.parameters(), 0.1, final_share=0.2), torch.optim.Adam(theirs.parameters())
    for step in range(10):
        adam.decay(step / 10)
        adam.descend(ours(x).square().sum(), max_norm=1)
        reference.param_groups[0]["lr"] = 0.1 - 0.008 * step
        reference.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        reference.step()
    assert torch.allclose(ours(x), theirs(x), atol=1e-5)


def test_rorls_divergence_matches_torch():
    p, q = torch.randn(2, 2, 5, 3, generator=torch.Generator().manual_seed(0))
    one, other = (distributions.Normal(mean, log_std.exp()) for mean, log_std in (p, q))
    both = distributions.kl_divergence(one, other) + distributions.kl_divergence(other, one)
    assert torch.allclose(two_way_kl(tuple(p), tuple(q)), both.sum(1), rtol=1e-4)


def test_the_best_candidate_is_each_rows_own_and_has_a_gradient():
    state, noise = torch.tensor([[1.0], [-1.0]], requires_grad=True), torch.tensor([[[0.1], [0.3], [-0.2]]] * 2)
    chosen = best_candidate(lambda s, n: 2 * s + n, lambda s, a: (s * a)[:, 0], state, noise)
    assert chosen[:, 0].tolist() == pytest.approx([2.3, -2.2])
    assert torch.autograd.grad(chosen.sum(), state)[0].tolist() == [[2], [2]]


def test_cql_undervalues_actions_that_the_data_lacks():
    gaps = {}
    for weight in (0, 5):
        weights = robustbench_rl.train(task="point", agent=f"cql:{SMALL},steps=200,weight={weight}", quiet=True)
        model = ActorCritic(plugin.BuildContext(task=task_of("point"), config=CqlConfig(hidden=32)))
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
