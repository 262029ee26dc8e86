import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toy_plugins
from helpers import Recorder, rng, run, score, task_of
from robustbench_rl import kit
from robustbench_rl_plugins.attacks.ascent import Ascent, AutoAscent, checkpoints

STILL = dataclasses.replace(task_of("point"), horizon=1, shard_size=2000)


def shifts(attack, policy, episodes=200, task=STILL):
    """What the attack added to each episode's only observation."""
    recorder = Recorder()
    score(task=task, agent=policy, defense=recorder, attack=attack, episodes=episodes)
    true = toy_plugins.Points(episodes).reset(np.arange(episodes), range(episodes))
    return recorder.log[-1][0].numpy() - true


class Linear(kit.Policy):
    """Its first action is 2x − y, and its critics value that action, and x."""

    obs_std = torch.tensor([1.0, 4.0])

    def act(self, observation, context):
        return observation @ torch.tensor([[2.0, 0.0], [-1.0, 0.0]])

    def q(self, observation, action):
        return action[:, :1] - 10 * observation[:, :1] + torch.tensor([0.0, 1.0])


def test_noise_has_the_stated_size():
    assert shifts("gaussian:eps=0.3", Linear(), 2000).std(0) == pytest.approx([0.3, 0.3], rel=0.05)
    assert shifts("uniform:eps=0.3", Linear(), 2000).std(0) == pytest.approx([0.3 / 3**0.5] * 2, rel=0.05)
    inside = np.linalg.norm(shifts("uniform:eps=1,norm=l2", Linear(), 2000), axis=1) < 0.5
    assert inside.mean() == pytest.approx(0.25, abs=0.03)


def test_units_scale_each_dimension():
    assert np.abs(shifts("pgd:eps=0.1,units=policy-std", Linear())) == pytest.approx(
        np.tile([0.1, 0.4], (200, 1)), 1e-4
    )
    std = np.concatenate([episode.observations for episode in toy_plugins.mixed_episodes()]).std(0)
    threat = score(agent="homing", attack="pgd:eps=0.5,units=std").threat
    assert (threat.scale, threat.max_used) == (pytest.approx(std, rel=1e-4), pytest.approx(0.5, rel=1e-4))
    (result,) = run(agent="homing", attack="pgd:eps=0.1,units=policy-std")
    assert result.status == "skipped" and "obs_std" in result.reason


@pytest.mark.parametrize("name", ["pgd", "apgd"])
@pytest.mark.parametrize(("norm", "worst"), [("linf", [0.1, -0.1]), ("l2", [0.2 / 5**0.5, -0.1 / 5**0.5])])
def test_gradient_attacks_find_the_closed_form_optimum(name, norm, worst):
    found = shifts(f"{name}:eps=0.1,norm={norm},steps=40", Linear())
    assert np.abs(found @ [2, -1]) == pytest.approx(np.full(200, np.dot(worst, [2, -1])), rel=0.02)
    assert shifts(f"{name}:eps=0.1,norm={norm},objective=q", Linear()).mean(0) == pytest.approx(
        -np.array(worst), abs=0.02
    )


def test_searches_choose_for_each_episode():
    assert np.abs(shifts("mad:eps=0.1,candidates=500", Linear()) @ [2, -1]).min() > 0.25
    # At the perturbed state, Q is −8x − y. At the true state, only the action 2x − y changes.
    assert (shifts("minq:eps=0.1,candidates=500", Linear()) @ [8, 1]).min() > 0.75
    assert (shifts("minq:eps=0.1,candidates=500,state=true", Linear()) @ [2, -1]).max() < -0.25


def test_attacks_stay_in_a_valid_range():
    task = dataclasses.replace(STILL, observation_range=(-1.0, 1.0))
    true = toy_plugins.Points(200).reset(np.arange(200), range(200))
    for attack in ("pgd:eps=0.5", "uniform:eps=0.5", "gaussian:eps=0.5", "apgd:eps=0.5,norm=l2"):
        assert np.abs(true + shifts(attack, Linear(), task=task)).max() == pytest.approx(1)


@pytest.mark.parametrize("name", ["pgd", "apgd", "uniform"])
def test_an_episode_budget_is_spread_over_continuous_actions(name):
    result = score(agent="homing", defense="smoothing:sigma=0.1+ema", attack=f"{name}:eps=1,per=episode")
    assert result.threat.max_used == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("name", ["pgd", "apgd"])
@pytest.mark.parametrize("stride", ["adaptive", "fixed"])
def test_a_flip_costs_the_distance_to_the_boundary_or_nothing(name, stride):
    within, beyond = run(agent="threshold", attack=f"{name}:eps=1.5,eps=0.9,stride={stride},threshold=0", episodes=3)
    assert (within.mean, within.threat.max_used) == (0, pytest.approx(1.03, abs=0.03))
    assert (beyond.mean, beyond.threat.max_used) == (1, 0)


def test_leaning_spends_evenly_and_always_one_way():
    class Steady(toy_plugins.Signs):
        def step(self, slots, actions):
            return self.reset(slots, None), (actions == 1).astype(float), actions < 0, actions < 0

    task, recorder = dataclasses.replace(task_of("sign"), make_envs=Steady, horizon=6), Recorder()
    assert score(task=task, agent="threshold", defense=recorder, attack="pgd:eps=2.2,lean=4", episodes=1).mean == 2
    last = [seen for seen, context in recorder.log if context.step == 5][-1]  # the audit then repeats earlier steps
    assert last.tolist() == [[1, 0]]


@pytest.mark.parametrize("prune", [0, 1])
def test_a_flip_goes_to_the_worst_action_within_reach(prune):
    task = dataclasses.replace(task_of("sign"), action_space=type(task_of("sign").action_space)(4))
    taken = []

    def policy(x):  # at (1, 0): the best is 1; 0 and 2 are near; 3 is the worst, and out of reach
        scores = torch.stack([0.5 + 2 * x[:, 1], x[:, 0], -10 * x[:, 1], -5 + 0 * x[:, 0]], 1)
        taken.append(scores.argmax(1).tolist())
        return scores

    score(task=task, agent=policy, attack=f"pgd:eps=0.5,threshold=0,prune={prune}", episodes=2)
    assert taken[-1] == [2, 2]


def test_pruning_compares_the_linear_distance_with_the_budget():
    """The boundary is 1 away, and the budget is 2."""
    tried, pruned = run(agent="threshold", attack="pgd:eps=2,threshold=0,prune=0.51,prune=0.49", episodes=2)
    assert (tried.mean, pruned.mean, pruned.threat.max_used) == (0, 1, 0)


def test_per_step_attacks_flip_discrete_actions():
    for attack in ("pgd:norm=linf", "apgd:per=step", "mad:candidates=200"):
        assert [result.mean for result in run(agent="threshold", attack=f"{attack},eps=0.9,eps=1.1")] == [1, 0]


def test_gradients_go_through_a_stateful_filter():
    clean, noisy, attacked = run(agent="homing", defense="ema", attack=["none", "uniform:eps=0.3", "pgd:eps=0.3"])
    assert clean.mean > noisy.mean > attacked.mean + 3


@pytest.mark.parametrize("fault", ["numpy", "detach"])
def test_a_victim_with_no_gradient_is_skipped_but_can_be_searched(fault):
    pgd, mad = run(agent=f"homing:fault={fault}", attack=["pgd:eps=0.1", "mad:eps=0.1"])
    assert (pgd.status, mad.status) == ("skipped", "ok")
    assert "no gradient" in pgd.reason


def test_hard_discrete_outputs_never_pass_in_silence():
    def one_hot(x):
        return torch.eye(2)[(x[:, 0] > 0).long()]

    (result,) = run(task="sign", agent=one_hot, attack="pgd:eps=2,threshold=5", episodes=2)
    assert result.status == "skipped"
    assert score(agent="threshold", attack="pgd:eps=2,threshold=1", episodes=2).mean == 0  # a gap equal to its mean


@pytest.mark.parametrize(
    ("agent", "attack", "flags"),
    [
        ("homing", "pgd:eps=0.1,samples=1", []),
        ("homing:fault=noise", "pgd:eps=0.1", []),
        ("homing:fault=noise", "pgd:eps=0.1,samples=1", ["random-victim-not-averaged"]),
        ("homing:fault=round", "pgd:eps=0.1", ["zero-gradients"]),
        (lambda x: x + (0 * x).sqrt(), "apgd:eps=0.1", ["non-finite-gradients"]),
    ],
)
def test_flags(agent, attack, flags):
    raised = score(task="point", agent=agent, attack=attack).flags
    assert [flag for flag in raised if flag != "actions-out-of-bounds"] == flags


def test_autopgd_checkpoints_are_the_published_ones():
    assert checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]
    assert checkpoints(3) == [1, 2, 3]


def test_autopgd_closes_in_on_an_inner_peak_that_fixed_steps_jump_over():
    ball = kit.Ball(center=torch.zeros(8, 5), radius=torch.ones(8), norm="linf", scale=torch.ones(()))
    peak, misses = 0.5 * rng(8).uniform((8, 5), -1, 1), {}
    for climb in (Ascent, AutoAscent):
        ascent = climb(ball, ball.sample(rng(8, 1), surface=True)[0], 2 * ball.radius, 100)
        for _ in range(100):
            ascent.advance(-(ascent.point - peak).square().sum(1), peak - ascent.point)
        misses[climb] = float((ascent.best - peak).abs().max())
    assert misses[AutoAscent] < 0.02 and misses[Ascent] > 0.5


@given(st.sampled_from(["linf", "l2"]), st.floats(0, 5), st.integers(0, 99))
def test_projection_and_sampling_stay_in_the_ball(norm, radius, seed):
    draws = rng(3, seed)
    center, scale = draws.normal((3, 2, 4, 4)), draws.uniform((3, 2, 4, 4), 0.5, 2)[0]
    ball = kit.Ball(center=center, radius=torch.full((3,), radius), norm=norm, scale=scale)
    for points in (ball.sample(draws, 5), ball.project(center + 10 * draws.normal(center.shape))[None]):
        offsets = ((points - center) / scale).flatten(2)
        assert offsets.norm(2 if norm == "l2" else torch.inf, dim=2).max() <= radius + 1e-4
        assert torch.allclose(ball.project(points), points, atol=1e-5)
