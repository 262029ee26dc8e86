"""`league` from any agent, and inside a model of the data."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import robustbench_rl
import toy_plugins
from helpers import cli, cli_json, refusal, score, task_of
from robustbench_rl import InputError, kit
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.defenses import league
from robustbench_rl_plugins.defenses.league import world


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(league, "TRAINING", league.TRAINING | {"envs": 64, "batch": 256, "gamma": 0.9})
    monkeypatch.setattr(league, "models", lambda context: MODELS if context.config.world == "model" else [])
    monkeypatch.setattr("robustbench_rl_plugins.defenses.league.method.models", league.models)


MODELS = [f"kalman:steps=300,seed={seed}" for seed in (0, 1)]


@pytest.mark.parametrize(
    ("agent", "defense", "spec"),
    [
        ("cql", "league", "league:world=model"),
        ("cql", "league:world=simulator", "league:world=simulator"),
        ("ppo", "league", "league"),
        ("sac", "league:world=model", "league:world=model"),
    ],
)
def test_the_world_is_a_model_for_an_agent_that_has_only_a_dataset(agent, defense, spec):
    catalog = Catalog()
    (task,) = catalog.tasks("hopper-medium-replay")
    assert catalog.victim(task, agent, defense).defense_spec == spec == catalog.victim(task, agent, spec).defense_spec


@pytest.mark.parametrize(("defense", "seed"), [("league", 2), ("league:seed=0", 0), ("league:seed=5", 5)])
def test_a_copy_trains_from_its_originals_seed_unless_it_has_its_own(defense, seed):
    catalog = Catalog()
    (task,) = catalog.tasks("hopper-medium-replay")
    spec = catalog.victim(task, "cql:seed=2", defense).defense_spec
    assert spec == f"league:seed={seed},world=model" == catalog.victim(task, "cql:seed=2", spec).defense_spec


def test_a_model_needs_a_dataset():
    assert "needs 'dataset'" in refusal("train --task hopper --agent ppo --defense league:world=model")


def test_the_cost_counts_the_original_and_the_models():
    work = cli_json("train --task hopper-medium --agent cql --defense league --dry-run")
    assert [each["work"].partition(" on ")[0].split(":")[0] for each in work[1:]] == [
        "cql",
        "kalman",
        "kalman",
        "cql with league",
    ]
    assert all(each["seconds"] > 0 for each in work)


def test_a_policy_of_ones_own_is_copied_and_told_what_it_gained(brief):
    Path("mine.py").write_text(
        "def make(observation_space, action_space):\n    return lambda observation: -3 * observation\n"
    )
    asked = {"task": "point", "agent": "python:factory=mine.py:make"}
    said = cli("train --task point --agent python:factory=mine.py:make --defense league:steps=10").stderr
    before, now = map(float, re.search(r"clean: (\S+) before, and (\S+) now", said).groups())
    assert now == pytest.approx(before, abs=1.5) and "under a minute" in said and "--track adversary" in said
    hardened = score(**asked, defense="league:steps=10", train=False)
    assert hardened.mean == pytest.approx(score(**asked).mean, abs=1.5) and hardened.agent == asked["agent"]
    assert robustbench_rl.load_results("results")[0].agent == asked["agent"]


def test_each_original_has_its_own_copy(brief):
    toward, away = (score(task="point", agent=f"homing:gain={gain}", defense="league:steps=4") for gain in (3, -3))
    assert toward.mean > -10 and away.mean < -40


@pytest.mark.slow
def test_in_a_model_the_simulator_plays_only_validation_episodes(brief, monkeypatch):
    seeds = []

    class Watched(toy_plugins.Points):
        def reset(self, slots, given):
            seeds.extend(given)
            return super().reset(slots, given)

    monkeypatch.setattr(world, "STEPS_PER_INPUT", 1)
    task, agent = replace(task_of("point"), make_envs=Watched), "ppo:steps=25,lr=0.005,validations=2"
    card = robustbench_rl.train(task=task, agent=agent, defense="league:world=model", quiet=True).card
    assert len(set(seeds)) == 10 and len(seeds) == 10 * (2 + 3)  # two checkpoints, and the three rows of the summary
    assert card.budget["model_steps"] == 25 * 64 * 24 and "env_steps" not in card.budget and card.data
    assert card.validation_return > -8  # standing still earns −20


def test_thin_data_is_refused(brief, monkeypatch):
    monkeypatch.setattr(world, "STEPS_PER_INPUT", 10**6)
    with pytest.raises(InputError, match="too thin to train in"):
        robustbench_rl.train(task="point", agent="homing", defense="league:world=model", quiet=True)


def test_disagreement_costs_reward_and_then_ends_the_episode():
    class Drifting(kit.WorldModel):
        def forward(self, observation, action):
            return kit.Prediction(observation + self.drift * action, 0 * observation, torch.ones(len(action)))

    task = task_of("point")
    models = [Drifting(task, 4) for _ in range(2)]
    for model, drift in zip(models, (0, 5), strict=True):
        model.drift, model.low[:], model.high[:] = drift, -100, 100
    envs, slots = world.ModelEnvs(task, models, 2, 3), np.arange(3)
    envs.reset(slots, range(3))
    _, reward, terminated, _ = envs.step(slots, np.float32([[0, 0], [0.3, 0.4], [0.6, 0.8]]))
    assert reward[:2] == pytest.approx([1, 1 - 2 * 2.5]) and reward[2] < -20 and terminated.tolist() == [0, 0, 1]
