"""The league's attackers, against linear policies whose worst errors are known."""

import pytest
import torch

from helpers import CPU, refusal, score, spaces_task
from robustbench_rl import kit
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.defenses.league.method import League, places
from robustbench_rl_plugins.defenses.league.seats import WINS, BoutOutcome, Network, Rules

WEIGHTS = torch.tensor([[1.0, -2.0, 0.5], [2.0, -4.0, 1.0]])
ENVS = 64


def league(keys=""):
    task, catalog = spaces_task((3,), False), Catalog()
    ((defense,),), (agent,) = catalog.defenses(f"league:eps=0.1{keys}", task), catalog.agents("ppo", task)
    unused = {"seed": 0, "_dataset": None, "_load_agent": None}
    made = League(kit.TrainContext(task=task, config=defense.config, agent_config=agent.config, device=CPU, **unused))
    made.progress.fill_(1)
    for seat in made.attackers.values():
        seat.radii.fill_(0.2)
    return made


@torch.no_grad()
def errors(coach):
    true = torch.randn(ENVS, 3)
    return true, coach.perturb(kit.Scene(observation=true, policy=lambda x: x @ WEIGHTS.T), torch.ones(ENVS)) - true


def segment(reward, terminated):
    known = {"observation": torch.randn(*reward.shape, 3), "advantage": reward, "gamma": 0.99}
    return kit.Segment(**known, action=None, scene=None, reward=reward, terminated=terminated, ended=terminated)


def test_each_kind_has_its_own_environments_and_its_own_errors():
    coach = league()
    true, error = errors(coach)
    seats = {kind: seat.envs for kind, seat in coach.attackers.items()}
    assert {kind: len(error[envs]) for kind, envs in seats.items()} == {
        "offsets": 8,
        "pushes": 28,
        "director": 10,
        "forger": 10,
    }
    assert not error[:4].any() and error[8:].abs().max() <= 0.2 + 1e-6
    assert torch.cat([errors(coach)[1][4:8] for _ in range(100)]).std().item() == pytest.approx(0.3, rel=0.1)
    told = coach.privileged(true)[seats["offsets"], -5:-2]
    assert torch.allclose(error[seats["offsets"]], 0.25 * told, atol=1e-6)


@pytest.mark.parametrize("kind", ["pushes", "director"])
def test_a_push_moves_the_action_as_far_as_it_can_go_in_its_direction(kind):
    coach = league()
    (true, error), seat = errors(coach), coach.attackers[kind]
    direction = seat(true[seat.envs])
    furthest = 0.2 * (direction @ WEIGHTS).abs().sum(1)
    assert furthest.min() > 0 and torch.allclose((error[seat.envs] @ WEIGHTS.T * direction).sum(1), furthest, atol=1e-5)


def test_a_kind_can_be_left_out_but_not_all():
    assert places([1, 0, 3], 8) == [slice(0, 2), slice(2, 2), slice(2, 8)]
    others = "noise=0,offsets=0,pushes=0,director=0,forger=0"
    assert not errors(league(f",{others}"))[1].any()
    assert "above zero" in refusal(f"train --defense league:clean=0,{others}")


def test_an_early_end_is_penalised_only_where_it_is_a_fall():
    catalog = Catalog()
    victims = (catalog.victim(catalog.tasks(name)[0], "ppo", "league") for name in ("hopper", "cartpole-1", "point"))
    assert [each.trainings[0].schedule.end_penalty for each in victims] == [1_500, 0, 0]


@pytest.mark.parametrize(("usual", "last", "falls"), [(1, 1, True), (-1, -1, False), (0, 1, False), (0, -1, True)])
def test_an_end_counts_as_a_win_only_if_going_on_would_have_paid_more(usual, last, falls):
    coach, reward = league(), torch.full((384, ENVS), float(usual))
    reward[-1], terminated = last, torch.arange(384)[:, None].expand(-1, ENVS) == 383
    coach.review(segment(reward, terminated))
    assert (coach.attackers["pushes"].radii < 0.2).all() == falls


@pytest.mark.parametrize("start", [0.05, 2.0])
def test_radii_settle_at_the_breaking_point_that_only_one_corner_shows(start):
    """The victim falls once the error reaches 0.3 along its worst signs, which no smaller radius can do."""
    worst, rules, state = torch.tensor([1.0, -1, 1, 1, -1, -1]), Rules(slice(0, 168), 2, 6), torch.zeros(168, 2)
    rules.radii.fill_(start)
    for _ in range(150):
        reach = rules.radius * (rules(state).sign() @ worst) / 6
        rules.conclude(BoutOutcome(felled=reach > 0.3, harm=reach, least=0.01, most=5))
    assert 0.25 < rules.radii.min() < 0.3 and (reach > 0.3).float().mean() == pytest.approx(WINS, abs=0.15)


def test_radii_keep_within_their_limits():
    rules = Rules(slice(0, 120), 2, 2)
    for felled, expected in ((False, 0.4), (True, 0.1)):
        for _ in range(41):
            rules.conclude(BoutOutcome(felled=torch.full((120,), felled), harm=torch.zeros(120), least=0.1, most=0.4))
        assert rules.radii.flatten().tolist() == pytest.approx([expected] * 2, rel=0.4)


def test_a_network_learns_the_choice_that_hurts_in_each_state():
    network, never = Network(slice(0, ENVS), 1, 1, CPU), torch.zeros(16, ENVS, dtype=torch.bool)
    for _ in range(60):
        state = torch.randn(ENVS, 1).sign()
        with torch.no_grad():
            harm = torch.stack([(network.act(state, never[0]).clamp(-1, 1) * state)[:, 0] for _ in range(16)])
        network.learn(segment(-harm, never))
    assert harm.mean() > 0.5


@pytest.mark.slow
def test_it_trains_an_agent_on_a_task_of_ones_own():
    agent = "ppo:steps=25,envs=256,gather=20,batch=256,gamma=0.9,lr=0.005,validations=2"
    trained = score(task="point", agent=agent, defense="league:eps=0.1", attack="pgd:eps=0.1")
    assert trained.score > 70 > score(task="point", agent="random").score
