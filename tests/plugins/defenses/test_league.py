"""The league's attackers, against linear policies whose worst errors are known."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from helpers import CPU, cli, cli_json, refusal, score, spaces_task
from robustbench_rl import kit
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.store.weights import Weights
from robustbench_rl_plugins.defenses.league import LeagueConfig
from robustbench_rl_plugins.defenses.league.method import League, recruit, seats
from robustbench_rl_plugins.defenses.league.offsets import Offsets

WEIGHTS = torch.tensor([[1.0, -2.0, 0.5], [2.0, -4.0, 1.0]])


def league(keys=""):
    task, catalog = spaces_task((3,), False), Catalog()
    ((defense,),), (agent,) = catalog.defenses(f"league:eps=0.1,rounds=0{keys}", task), catalog.agents("ppo", task)
    unused = {"seed": 0, "_dataset": None, "_load_agent": None}
    made = League(kit.TrainContext(task=task, config=defense.config, agent_config=agent.config, device=CPU, **unused))
    made.progress.fill_(1)
    return made


@torch.no_grad()
def errors(coach):
    true = torch.randn(64, 3)
    return true, coach.perturb(kit.Scene(observation=true, policy=lambda x: x @ WEIGHTS.T), torch.zeros(64)) - true


def test_each_kind_has_its_own_environments_and_its_own_errors():
    torch.manual_seed(0)
    coach = league()
    true, error = errors(coach)
    found = {kind: error[seat] for kind, seat in coach.seats.items()}
    assert [len(each) for each in found.values()] == [2, 4, 38, 0, 12, 8] and not found["clean"].any()
    assert torch.allclose(found["offsets"], 0.18 * coach.privileged(true)[coach.seats["offsets"], -3:], atol=1e-6)
    for kind in ("director", "greedy"):  # this policy moves furthest at two opposite corners
        assert torch.allclose((found[kind] @ WEIGHTS[0]).abs(), torch.tensor(1.8 * 0.35), atol=1e-5)
    noise = torch.cat([errors(coach)[1][coach.seats["noise"]] for _ in range(100)])
    assert noise.std().item() == pytest.approx(0.36, rel=0.1)


def test_a_push_moves_the_action_as_far_as_it_can_go_in_its_evolved_direction():
    torch.manual_seed(0)
    coach = league(",offsets=0,pushes=38")
    (true, error), seat = errors(coach), coach.seats["pushes"]
    direction = coach.privileged(true)[seat, -5:-3]
    furthest = 0.18 * (direction @ WEIGHTS).abs().sum(1)
    assert furthest.mean() > 0.5
    assert torch.allclose((error[seat] @ WEIGHTS.T * direction).sum(1), furthest, atol=1e-5)


@pytest.mark.parametrize(("hold", "turns"), [(1, [1, 2, 3, 4, 5, 6, 7, 8]), (4, [4, 8])])
def test_the_director_explores_in_one_direction_for_as_long_as_it_holds(hold, turns):
    torch.manual_seed(0)
    coach = league(f",hold={hold},director=200")
    scene = kit.Scene(observation=torch.zeros(64, 3), policy=lambda x: x @ WEIGHTS.T)
    with torch.no_grad():
        frames = [coach.perturb(scene, torch.zeros(64))[coach.seats["director"]] for _ in range(9)]
    assert [step for step in range(1, 9) if not frames[step].equal(frames[step - 1])] == turns


def test_a_kind_can_be_left_out_but_not_all():
    assert seats([1, 0, 3], 8) == [slice(0, 2), slice(2, 2), slice(2, 8)]
    assert not errors(league(",noise=0,offsets=0,director=0,greedy=0"))[1].any()
    assert "above zero" in refusal("train --defense league:clean=0,noise=0,offsets=0,director=0,greedy=0")


def test_offsets_fill_the_ball_and_favour_its_surface():
    """A quarter of a standard normal lies within a third of zero."""
    torch.manual_seed(0)
    sizes = Offsets(500, 10, 10)(torch.zeros(500, 10)).abs()
    assert sizes.max() == 1 and (sizes < 1).float().mean().item() == pytest.approx(0.261, abs=0.02)


def test_an_early_end_is_penalised_only_where_it_is_a_fall():
    catalog = Catalog()
    victims = (catalog.victim(catalog.tasks(name)[0], "ppo", "league") for name in ("hopper", "cartpole-1", "point"))
    assert [each.trainings[0].schedule.end_penalty for each in victims] == [1_500, 0, 0]


def test_offsets_evolve_towards_the_most_harmful_signs():
    torch.manual_seed(0)
    offsets, envs, worst = Offsets(32, 6, 6), torch.arange(32), torch.tensor([1.0, -1, 1, 1, -1, -1])
    agreement = []
    for _ in range(40):
        agreement.append(offsets(torch.zeros(32, 6)) @ worst / 6)
        offsets.renew(envs, -agreement[-1], torch.ones(32, dtype=torch.bool))
    assert abs(agreement[0].mean()) < 0.25 and torch.stack(agreement[-10:]).mean() > 0.55


def test_offsets_exploit_a_weakness_that_only_one_corner_has():
    """No other corner hints at it, so it is lost unless a child keeps all of its parent's signs."""
    torch.manual_seed(0)
    offsets, envs, worst = Offsets(64, 9, 9), torch.arange(64), torch.randn(9).sign()
    hits = []
    for _ in range(80):
        hits.append((offsets(torch.zeros(64, 9)).sign() == worst).all(1).float())
        offsets.renew(envs, -hits[-1], torch.ones(64, dtype=torch.bool))
    assert torch.stack(hits[-10:]).mean() > 0.25


@pytest.mark.slow
def test_it_trains_an_agent_on_a_task_of_ones_own():
    agent = "ppo:steps=25,gather=20,batch=256,gamma=0.9,lr=0.005,validations=2"
    trained = score(task="point", agent=agent, defense="league:eps=0.1,rounds=0", attack="pgd:eps=0.1")
    assert trained.score > 70 > score(task="point", agent="random").score


def test_rounds_recruit_what_hurts_and_stop_when_nothing_does():
    kept = {"0": [0.2, 0.3, 0.4, 0.5, 0.95], "1": [0.8, 0.85], "2": [0.9, 1.0]}
    asked = []

    def recruited(rounds):
        def challenge(attack, defense):
            asked.append(attack)
            return [SimpleNamespace(kept=each) for each in kept[re.search("rounds=(.)", defense)[1]]]

        done, rivals = recruit(SimpleNamespace(config=LeagueConfig(rounds=rounds, eps=0.2), challenge=challenge))
        return done, [rival.kept for rival in rivals]

    assert recruited(1) == (0, [0.2, 0.3, 0.4]) and recruited(2) == (1, [0.2, 0.3, 0.4, 0.8])
    assert recruited(9) == (2, []) and len(asked) == 1 + 2 + 3
    assert set(asked) == {"auto:eps=0.2,units=raw,norm=linf,per=step,effort=standard"}


@pytest.mark.slow
def test_a_round_trains_on_only_if_an_attack_hurt(monkeypatch, ladder_alone):
    monkeypatch.setattr("robustbench_rl.plugin.task.LADDER", (0.3,))  # a shorter search
    agent = "ppo:steps=12,gather=20,batch=256,gamma=0.9,lr=0.005,validations=1"

    def trained(keys):
        made = cli_json(f"train --task point --agent {agent} --defense league:eps=0.3,{keys}")
        return Weights.open(Path(made["folder"]))

    first = trained("rounds=0")
    content, hurt = (trained(f"rounds=1,effort=low,keep={keep}") for keep in (0, 1))
    assert (content.card.steps, content.sha256) == (0, first.sha256)
    assert (hurt.card.steps, hurt.card.budget["teacher_steps"]) == (3, 12) and hurt.sha256 != first.sha256
    said = cli(f"train --task point --agent {agent} --defense league:eps=0.3,rounds=1,effort=low,keep=0.01").stderr
    assert re.search(r"\n  anneal:\S+ leaves -?\d+% of the return", said)
