"""Attacks that train, and ensembles of attacks."""

import dataclasses
import shlex
from pathlib import Path

import pytest
import torch

import robustbench_rl
import toy_plugins
from helpers import Recorder, cli, cli_json, refusal, run, score, task_of
from robustbench_rl import plugin, seeds, testing
from robustbench_rl.registry.discovery import installed

DRIFT = "drift:steps=2,validations=1,validation_episodes=1"


def attacker(**options):
    return score(**{"agent": "homing", "attack": "bump", "episodes": 4} | options).provenance.attacker


def test_it_learns_the_worst_corner_and_is_recorded_apart_from_the_victims_weights():
    clean, attacked = run(agent="homing", attack=["none", "bump:eps=0.5,steps=12"])
    # The point settles at minus the offset, so the worst offset costs 2 × 0.5 at nearly every one of 20 steps.
    assert attacked.mean < -17 < -5 < clean.mean
    assert attacked.provenance.weights == [] and attacked.victim_identity == clean.victim_identity
    used = attacked.provenance.attacker
    assert used.budget == {"env_steps": 12 * 32 * 20}
    again = cli_json(shlex.join(shlex.split(used.command)[1:]))
    assert (again["key"], again["sha256"]["weights.safetensors"]) == (used.key, used.sha256)
    assert again["validation_return"] == min(again["validations"].values())
    assert [each.status for each in robustbench_rl.verify("results", jobs=1)] == ["agrees"] * 2


@pytest.mark.slow
def test_any_change_to_the_victim_or_the_threat_retrains_it_and_nothing_else_does():
    Path("notes.txt").write_text("one")
    changes = [
        {},
        {"agent": "homing:gain=2"},
        {"agent": "homing:notes=notes.txt"},
        {"agent": DRIFT},
        {"agent": f"{DRIFT},seed=1"},
        {"task": "point:frames=2"},
        {"defense": "ema"},
        {"defense": "smoothing:sigma=0.1"},
        {"defense": "smoothing:sigma=0.2"},
        {"protocol": "paper"},
        {"attack": "bump:eps=0.2"},
    ]
    keys = [attacker(**change).key for change in changes]
    Path("notes.txt").write_text("two")
    keys.append(attacker(agent="homing:notes=notes.txt").key)
    assert len(set(keys)) == len(keys)
    assert attacker(seed=5, episodes=2, train=False).key == keys[0]


def test_dry_run_and_no_train_name_it_even_before_its_victim_exists():
    line = f"run --agent {DRIFT} --attack bump --jobs 1"
    (cell,) = cli_json(f"{line} --dry-run")
    assert cell["action"] == "train" and "bump against drift" in cell["reason"]
    cli_json(f"train --agent {DRIFT}")
    assert "--attack bump" in refusal(f"{line} --no-train")
    assert "Training bump against" in cli(line).stderr
    assert "Reusing 1" in cli(f"{line} --no-train").stderr
    assert "nothing to train" in refusal("train --agent homing --attack pgd:eps=0.1")


def test_a_zoo_serves_it_with_no_cache(monkeypatch):
    used = attacker(attack="best")
    robustbench_rl.train(agent="homing", attack="best", out="zoo")
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "elsewhere")
    monkeypatch.setattr(installed(), "zoos", [Path("zoo")])
    assert attacker(attack="best", train=False, out="other") == used


def test_an_interrupted_training_ends_with_the_same_weights(monkeypatch):
    whole = robustbench_rl.train(agent="homing", attack="best", quiet=True).card
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "elsewhere")
    update, steps = toy_plugins.BiasLearner.update, []

    def stopping(self, step):
        steps.append(step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return update(self, step)

    monkeypatch.setattr(toy_plugins.BiasLearner, "update", stopping)
    with pytest.raises(KeyboardInterrupt):
        robustbench_rl.train(agent="homing", attack="best", quiet=True)
    resumed = robustbench_rl.train(agent="homing", attack="best", quiet=True).card
    assert steps == [0, 1, 2, 3, 4, 3, 4, 5]
    assert (resumed.sha256, resumed.budget, resumed.winner) == (whole.sha256, whole.budget, whole.winner)


def test_an_ensemble_scores_its_strongest_member_and_says_how_each_did():
    best, bump = run(agent="homing", attack=["best:eps=0.3", "bump:eps=0.3"])
    used = best.provenance.attacker
    assert used.winner == "bump" and best.returns == bump.returns
    uniform, trained, minq = used.members
    assert trained.validation_return < uniform.validation_return and trained.episodes >= 8
    assert minq.validation_return is None and "needs 'critic'" in minq.reason
    assert "strongest member: bump" in cli("run --agent homing --attack best:eps=0.3").stdout


def test_an_ensemble_stops_at_the_floor_and_owes_nothing_to_its_other_budgets(monkeypatch):
    *_, beside = (each.provenance.attacker for each in run(agent="homing", attack="best:eps=0.3,eps=0.9"))
    assert beside.winner == "bump" and beside.members[-1].reason == "the victim was at the floor already"
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "another")
    assert attacker(attack="best:eps=0.9", out="alone").sha256 == beside.sha256


def test_a_member_that_breaks_fails_the_cell_and_one_that_does_not_suit_is_passed_over():
    (broken,) = run(agent="homing", attack="best:members=uniform shift")
    assert broken.status == "failed" and "its member shift failed" in broken.reason
    assert attacker(agent="homing:fault=detach", attack="best:members=pgd uniform").winner == "uniform"
    (alone,) = run(agent="homing:fault=detach", attack="best:members=pgd gaussian")
    assert alone.status == "skipped" and "no gradient" in alone.reason and "another threat" in alone.reason


def test_a_members_revision_is_part_of_the_ensembles_key(monkeypatch):
    before, registry = attacker(attack="best").key, installed()
    old = registry.find(plugin.AttackPlugin, "bump")
    packages = {dataclasses.replace(p, revision=2) if p is old else p: name for p, name in registry.packages.items()}
    monkeypatch.setattr(registry, "packages", packages)
    assert attacker(attack="best").key != before


def test_no_evaluation_seed_is_played_before_the_attack_is_fixed(monkeypatch):
    reset, played = toy_plugins.Points.reset, []

    def logged(self, slots, starts):
        played.extend(starts)
        return reset(self, slots, starts)

    monkeypatch.setattr(toy_plugins.Points, "reset", logged)
    robustbench_rl.train(agent="homing", attack="best", quiet=True)
    assert len(played) > 6 * 32 and min(played) >= seeds.SEED_LIMIT * seeds.MAX_EPISODES


def test_check_trains_it_briefly():
    testing.assert_conforms("bump", kind="attack")


@pytest.mark.parametrize(
    ("attack", "flags"),
    [
        ("shift:by=0", ["changed-nothing"]),
        ("pgd:eps=0", []),
        ("pgd:eps=0.1", []),
        ("uniform:eps=0.1", []),
        ("gaussian:eps=0.1", []),
    ],
)
def test_an_attack_that_changed_nothing_is_flagged(attack, flags):
    assert score(agent="homing:gain=0.5", attack=attack).flags == flags


@pytest.mark.parametrize(
    ("per", "by", "flagged"),
    [("step", 0.03, True), ("step", 0.04, False), ("episode", 0.007, True), ("episode", 0.009, False)],
)
def test_an_attack_that_left_most_of_its_budget_is_flagged(per, by, flagged):
    threat = plugin.Threat(kind="bounded", norm="l2", per=per, eps=0.1, adaptive=True)
    shift = plugin.AttackPlugin(name="small", factory=lambda _: Small(by), threat=lambda _: threat)
    assert score(agent="homing:gain=0.5", attack=shift).flags == ["budget-unspent"] * flagged


class Small(toy_plugins.Shift):
    def __init__(self, by):
        self.by = by


def test_training_learns_afterwards_the_noise_that_the_victim_really_drew():
    class Peeking(toy_plugins.BiasLearner):
        def update(self, step):
            recorder.log.clear()
            played = self.context.rollout(toy_plugins.Shift(self), 3, horizon=2)
            seen, true = recorder.log[0][0], torch.from_numpy(starts[-1]).float()
            assert self.context.sigma == 0.5 and played.noise().shape == (2, 3, 2)
            assert torch.allclose(seen, true + 0.1 + played.noise()[0], atol=1e-6)
            return {}

        config = toy_plugins.ShiftConfig(by=0.1)

    class Logged(toy_plugins.Points):
        def reset(self, slots, seeds):
            starts.append(super().reset(slots, seeds).copy())
            return starts[-1]

    recorder, starts = Recorder(), []
    noisy = plugin.DefensePlugin(name="noisy", smoothing=lambda _: 0.5, factory=lambda _: recorder)
    bump = dataclasses.replace(installed().find(plugin.AttackPlugin, "bump"), trainer=plugin.Trainer(learner=Peeking))
    score(task=dataclasses.replace(task_of("point"), make_envs=Logged), agent="homing", defense=noisy, attack=bump)


@pytest.mark.slow
def test_workers_train_the_same_attackers_as_one_process(monkeypatch):
    grid = {"agent": "homing:gain=2,gain=3", "attack": "best:eps=0.2,eps=0.1"}
    apart = run(**grid, jobs=2)
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "elsewhere")
    assert [(r.identity, r.returns) for r in apart] == [(r.identity, r.returns) for r in run(**grid, out="alone")]
    assert {result.provenance.attacker.winner for result in apart} == {"bump"}
