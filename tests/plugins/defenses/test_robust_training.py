"""The losses of sa-ppo, atla, radial, wocar and sa-dqn by hand, and what each does to a small agent."""

import dataclasses
import math
from functools import partial

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import distributions, nn

import robustbench_rl
import toy_plugins
from helpers import CPU, rng, score, spaces_task, task_of
from robustbench_rl import kit, testing
from robustbench_rl.kit.ppo import clipped_surrogate
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.defenses.atla.method import Atla, pushed
from robustbench_rl_plugins.defenses.radial.method import Radial, log_density_bounds
from robustbench_rl_plugins.defenses.ramp import bounded_divergence, divergence, searched_divergence
from robustbench_rl_plugins.defenses.sa_dqn.method import SaDqn
from robustbench_rl_plugins.defenses.sa_ppo.method import SaPpo
from robustbench_rl_plugins.defenses.wocar.method import Wocar, lowest, value, worst_case_targets


def coach(kind, spec, progress=1.0, task=None):
    task = task or spaces_task((2,), False)
    ((choice,),) = Catalog().defenses(spec, task)
    made = kind(kit.TrainContext(task=task, config=choice.config, device=CPU, seed=0, _dataset=None, _load_agent=None))
    made.progress.fill_(progress)
    return made


def lesson(policy, observation, **fields):
    """Of a network, or of a linear policy with these weights."""
    if not isinstance(policy, nn.Module):
        weights, policy = policy, nn.Sequential(nn.Linear(2, len(policy), bias=False))
        policy[0].weight.detach().copy_(torch.tensor(weights))

    def bounds(ball, relative_to=None):
        return kit.interval_bounds(policy, ball.at(-torch.ones(2)), ball.at(torch.ones(2)), relative_to)

    observation, given = torch.as_tensor(observation).float(), {"action": None, "obs_std": torch.tensor([1.0, 2.0])}
    return kit.Lesson(
        observation=observation, output=policy(observation), policy=policy, bounds=bounds, **given | fields
    )


@pytest.mark.parametrize("solver", ["pgd", "bounds"])
@pytest.mark.parametrize(
    ("keys", "progress", "reach"), [("units=raw", 1, 0.3), ("units=policy-std", 0.75, 0.5), ("units=raw", 0.25, 0.1)]
)
def test_sa_ppo_by_hand(solver, keys, progress, reach):
    """The mean moves by at most 0.1·(1 + 2), or with the second dimension's std of 2 by 0.1·(1 + 4)."""
    batch = lesson([[1.0, -2.0]], [[0.3, 0.4], [1, 1]], std=torch.tensor([0.5]))
    found = coach(SaPpo, f"sa-ppo:eps=0.1,kappa=2,solver={solver},{keys}", progress).penalty(batch)
    assert found.item() == pytest.approx(2 * (reach / 0.5) ** 2, rel=1e-4)


def test_the_divergence_is_twice_torchs():
    torch.manual_seed(0)
    one, other, std = torch.randn(4, 3), torch.randn(4, 3), torch.rand(3)
    gaussian = distributions.kl_divergence(distributions.Normal(one, std), distributions.Normal(other, std)).sum(1)
    discrete = distributions.kl_divergence(*(distributions.Categorical(logits=each) for each in (one, other)))
    assert torch.allclose(divergence(one, other, std), 2 * gaussian, rtol=1e-4)
    assert torch.allclose(divergence(one, other, None), 2 * discrete, atol=1e-5)


@pytest.mark.parametrize("std", [None, torch.tensor([0.3, 1, 2])])
def test_bounds_on_divergence_and_density_hold(std):
    torch.manual_seed(0)
    action = torch.randint(3, (50,)) if std is None else torch.randn(50, 3) / 3
    batch = lesson(kit.mlp([2, 8, 3], nn.Tanh), torch.randn(50, 2), std=std, action=action)
    ball = coach(SaPpo, "sa-ppo").ball(batch, 0.3)
    searched, bound = searched_divergence(batch, ball, 3), bounded_divergence(batch, ball)
    outputs = batch.policy(ball.sample(rng(50), 20))
    sampled = torch.stack([divergence(batch.output, output, std) for output in outputs])
    assert (searched <= bound).all() and (sampled <= bound).all() and searched.mean() > 2 * sampled.mean()
    if std is None:
        densities = distributions.Categorical(logits=outputs).log_prob(action)
    else:
        densities = distributions.Normal(outputs, std).log_prob(action).sum(-1)
    least, most = log_density_bounds(batch, ball)
    assert ((least <= densities + 1e-5) & (densities <= most + 1e-5)).all()


def test_radial_for_ppo_by_hand():
    """The mean is 0 ± 0.5. A good action at 1 is 1.5 away at worst, a bad one 0.5, and a bad one at 0.2 is hit."""
    action, advantage = torch.tensor([[1.0], [1.0], [0.2]]), torch.tensor([2.0, -1.0, -3.0])
    before = distributions.Normal(0, 1).log_prob(action[:, 0])
    surrogate = partial(clipped_surrogate, before=before, gains=advantage, clip=0.2)
    batch = lesson(
        [[1.0, 0.0]], [[0, 0]] * 3, std=torch.ones(1), action=action, advantage=advantage, surrogate=surrogate
    )
    worst = 2 * math.exp((1 - 1.5**2) / 2) - math.exp((1 - 0.5**2) / 2) - 3 * math.exp(0.2**2 / 2)
    for advantages, scale in (("standardised", 1), ("raw", 0.05)):
        radial = coach(Radial, f"radial:eps=0.5,units=raw,kappa=0.25,advantages={advantages}")
        radial.review(segment_of(advantage=torch.tensor([[0.05, -0.05]])))
        assert radial.penalty(batch).item() == pytest.approx(-3 * scale * worst / 3)


@pytest.mark.parametrize(("iteration", "share"), [(0, 0), (490, 0), (1_000, 0.5), (1_500, 1), (2_000, 1)])
def test_radials_radius_rises_between_the_papers_500th_and_1500th_iterations(iteration, share):
    assert coach(Radial, "radial:preset=paper", iteration / 2_000).risen.item() == pytest.approx(share, abs=0.01)


Q_WEIGHTS = [[3.0, 0.0], [2.0, 1.0], [-1.0, 0.0]]  # at (1, 0), Q is 3, 2 and −1


def test_radial_for_dqn_by_hand():
    """Action 0 leads by 1 and 4, which the ball can cut by 2·0.4 and 4·0.4. Action 1 leads only action 2, by 3."""
    batch = lesson(Q_WEIGHTS, [[1, 0]] * 2, action=torch.tensor([0, 1]))
    first, second = 1 * (-1 + 0.8 + 0.5) + 4 * 0, 3 * (-3 + 1.6 + 1.5)
    found = coach(Radial, "radial:eps=0.4,units=raw,kappa=0.8").penalty(batch)
    assert found.item() == pytest.approx(0.25 * (first + second) / 2, rel=1e-4)


def test_sa_dqn_by_hand():
    """The runner-up gains 0.8. That leaves it 0.2 behind in the first row, and past the margin in the second."""
    found = coach(SaDqn, "sa-dqn:eps=0.4,units=raw,kappa=0.5").penalty(lesson(Q_WEIGHTS, [[1, 0], [5, 0]]))
    assert found.item() == pytest.approx(0.5 * (-0.2 - 1) / 2)


def segment_of(**fields):
    return kit.Segment(**dict.fromkeys(field.name for field in dataclasses.fields(kit.Segment)) | fields)


def test_wocars_targets_by_hand():
    low, high = torch.tensor([[-1.0, 0.0]]), torch.tensor([[1.0, 2.0]])
    assert lowest(lambda action: action @ torch.tensor([2.0, -3.0]), low, high).tolist() == [-8]
    ended, terminated = torch.tensor([[0, 1, 1], [0, 0, 1]]).bool(), torch.tensor([[0, 1, 0], [0, 0, 1]]).bool()
    segment = segment_of(reward=torch.ones(2, 3), ended=ended, terminated=terminated, gamma=0.5)
    targets, known = worst_case_targets(segment, torch.tensor([[9.0] * 3, [4.0] * 3]))
    assert known.tolist() == [[True, True, False], [False, False, True]] and targets[known].tolist() == [3, 1, 1]


def test_wocar_learns_the_worst_case_value_and_adds_it_to_the_advantage_each_at_unit_variance():
    """The reward is the first action, whose mean of 0 can be pushed to −0.5. So Q̲(a) = a − 0.5·γ/(1 − γ)."""
    torch.manual_seed(0)
    wocar = coach(Wocar, "wocar:eps=1,box_eps=0.5,units=raw,weight=0.8,power=3,ramp=0.5", progress=0.5)
    scene, never = lesson([[1.0, 0.0], [0.0, 0.0]], torch.zeros(256, 2)), torch.zeros(16, 16).bool()
    for _ in range(30):
        action, advantage = 2 * torch.rand(16, 16, 2) - 1, 0.05 * torch.randn(16, 16)
        played = {"action": action, "reward": action[..., 0], "advantage": advantage, "scene": scene}
        found = wocar.review(segment_of(**played, ended=never, terminated=never, gamma=0.5))
    assert value(wocar.critic, torch.zeros(1, 2), torch.zeros(1, 2)).item() == pytest.approx(-0.5, abs=0.05)
    unit = [(x - x.mean()) / x.std() for x in (advantage, action[..., 0])]
    assert torch.allclose(found, unit[0] + 0.8 * 0.5**3 * unit[1], atol=0.03)


def test_the_directors_push_by_hand():
    scene = lesson([[1.0, -2.0], [0.0, 1.0]], [[0, 0]] * 2)
    ball = coach(SaPpo, "sa-ppo").ball(scene, 0.5, "policy-std")
    assert pushed(scene, ball, torch.tensor([[1.0, 0.0], [1.0, 3.0]])).tolist() == [[0.5, -1], [0.5, 1]]


@pytest.mark.parametrize("adversary", ["sa-rl", "pa-ad"])
def test_atlas_attacker_learns_to_lower_the_reward_within_its_ball(adversary):
    torch.manual_seed(0)
    atla, rewards = coach(Atla, f"atla:eps=0.1,units=raw,adversary={adversary},adversary_lr=0.01"), []
    scene, ends = lesson([[1.0, -2.0], [0.0, 0.0]], torch.zeros(64, 2)), torch.ones(4, 64).bool()
    for _ in range(8):
        with torch.no_grad():
            seen = torch.stack([atla.perturb(scene, None) for _ in range(4)])
            rewards.append(scene.policy(seen)[..., 0])
        assert seen.abs().max() <= 0.1
        atla.review(segment_of(observation=0 * seen, reward=rewards[-1], ended=ends, terminated=ends))
    assert abs(rewards[0].mean()) < 0.06 and rewards[-1].mean() < -0.2  # the worst possible is −0.3


PPO = "ppo:hidden=16,envs=32,gather=20,batch=160,epochs=3,lr=0.01,gamma=0.8,validations=1,steps=30"


@pytest.mark.slow
def test_each_defense_of_ppo_still_learns_and_is_moved_less():
    frames = 0.3 * torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    best, still = (score(agent=f"homing:gain={gain}").mean for gain in (5, 0))

    def movement(defense):
        assert score(task="point", agent=PPO, defense=defense).mean > (best + still) / 2
        victim = robustbench_rl.load_victim(task="point", agent=PPO, defense=defense)
        return (victim.step(frames + 0.1)[0].output - victim.step(frames)[0].output).norm()

    plain = movement("none")
    for name in (
        "sa-ppo:solver=pgd",
        "sa-ppo:solver=bounds",
        "atla:adversary=pa-ad",
        "radial:kappa=0.5",
        "wocar:weight=1",
    ):
        assert movement(f"{name},eps=0.1,units=raw") < 0.8 * plain, name


@pytest.mark.slow
def test_each_defense_of_dqn_still_learns_and_is_provably_right_more_often():
    task = dataclasses.replace(task_of("point"), make_envs=toy_plugins.Hoppers, action_space=Discrete(4))
    agent = "dqn:hidden=32,batch=64,gamma=0.5,validations=1,steps=500,n_step=1,lr=0.005,envs=32,target_every=20"
    frames = 2 * torch.rand(500, 2, generator=torch.Generator().manual_seed(0)) - 1
    ball = kit.Ball(center=frames, radius=torch.full((500,), 0.1), norm="linf", scale=torch.ones(2))

    def measured(defense):
        options = {"task": task, "agent": f"{agent},validation_episodes=4", "defense": defense}
        network = robustbench_rl.load_victim(**options).policy
        return score(**options).mean, (network.bounds(ball, network(frames).argmax(1))[1] <= 0).all(1).float().mean()

    plain_return, plain_share = measured("none")
    random = score(task=task, agent=lambda x: torch.rand(len(x), 4)).mean
    for defense in ("sa-dqn:eps=0.1", "radial:eps=0.1"):
        mean, share = measured(defense)
        assert mean > plain_return - 0.2 * (plain_return - random) and share > plain_share + 0.1, defense


@pytest.mark.parametrize("defense", ["sa-ppo", "atla", "atla:adversary=pa-ad,solver=bounds", "radial", "wocar"])
def test_they_conform_with_an_lstm(defense):
    testing.assert_conforms(defense, agent="ppo:envs=3,gather=16,epochs=1,hidden=8,memory=lstm")
