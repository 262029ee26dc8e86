"""An ensemble's members on several workers. A stand-in for the pool finishes its jobs in a random order."""

import random
from pathlib import Path

import pytest

import toy_plugins
from fake_workers import use_fake_workers
from helpers import run
from robustbench_rl.building.search import Bout
from robustbench_rl.jobs import travel


@pytest.fixture
def shuffled(monkeypatch):
    """The jobs that were running, as each one finished. Each has a cache of its own, as on a cluster."""
    order = random.Random(0)

    def perform(job):
        with monkeypatch.context() as patch:
            patch.setenv("ROBUSTBENCH_RL_HOME", f"worker {order.random()}")
            return travel.perform(job)

    return use_fake_workers(monkeypatch, perform, lambda running: order.choice([-1, order.randrange(len(running))]))


def bouts(running):
    return {job.bout for job in running if hasattr(job, "bout")}


def found(results):
    """All but the times."""
    return [
        (each.status, each.reason, each.identity, each.returns, [m.model_dump(exclude={"seconds"}) for m in members])
        for each in results
        for members in [each.provenance.attacker.members if each.provenance.attacker else []]
    ]


def both_ways(monkeypatch, **grid):
    spread = run(**{"agent": "homing", "episodes": 4} | grid, jobs=4)
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "alone")
    assert found(spread) == found(run(**{"agent": "homing", "episodes": 4} | grid, out="alone"))
    return spread


@pytest.mark.slow
def test_a_contest_ends_as_on_one_core_though_members_are_played_past_the_floor(shuffled, monkeypatch):
    (large,) = both_ways(monkeypatch, attack="best:eps=0.9,members=uniform bump minq mad pgd")
    members = large.provenance.attacker.members
    assert members[-1].reason == "the victim was at the floor already"
    spared = {Bout(member.attack, 0.9) for member in members if member.reason and "floor" in member.reason}
    assert any(spared & bouts(running) for running in shuffled) and max(map(len, shuffled)) == 4
    assert not list(Path("home/unfinished").iterdir())


@pytest.mark.slow
def test_a_whole_search_ends_as_on_one_core(shuffled, monkeypatch, ladder_alone):
    found = both_ways(monkeypatch, task="steep", attack="auto:effort=low,eps=5")[0].provenance.attacker
    assert found.breaking_point == 5 and max(map(len, shuffled)) == 4


@pytest.mark.parametrize(
    ("attack", "status"),
    [
        ("best:members=uniform shift bump", "failed"),
        ("best:eps=2,members=bump shift", "ok"),
        ("best:members=minq", "skipped"),
    ],
)
def test_a_broken_member_counts_only_if_one_core_would_have_reached_it(attack, status, shuffled, monkeypatch):
    assert both_ways(monkeypatch, attack=attack)[0].status == status


@pytest.mark.slow
def test_an_interrupted_contest_keeps_its_bouts(shuffled, monkeypatch):
    def interrupt(self, step):
        raise KeyboardInterrupt

    grid = {"agent": "homing", "attack": "best:members=uniform mad pgd apgd bump", "episodes": 4, "jobs": 4}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(toy_plugins.BiasLearner, "update", interrupt)
        run(**grid)
    before = bouts(running[0] for running in shuffled[:-1])
    shuffled.clear()
    assert run(**grid)[0].status == "ok"
    assert before and not before & bouts(running[0] for running in shuffled)
