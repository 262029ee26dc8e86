"""The bundled weights: whole, found by today's specs, and as good as the docs say."""

import os
import re
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import robustbench_rl
from helpers import ROOT, run
from robustbench_rl.estimates import Estimate
from robustbench_rl.plugin import AttackPlugin
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.store import weights as store
from robustbench_rl.store.limits import at_floor
from robustbench_rl_plugins import zoo

ZOO = Path(zoo.__file__).parent
PUBLISHED = ROOT / "leaderboards"
# The agents and defenses that the zoo holds with other keys than the defaults.
EXTRAS = {
    ("dqn", "noisynet:sigma=0.6"),
    ("ppo:memory=lstm", "atla"),
    ("ppo:batch=1024,envs=256,epochs=3,steps=400", "atla:eps=0.05,units=raw"),
}


@cache
def published():
    return [result for result in robustbench_rl.load_results(PUBLISHED) if result.returns]


def by_default(spec):
    """With no key but its training seed."""
    links = parse(spec, chain=True)
    return "+".join(link.name + "".join(f":seed={seed}" for seed in link.values.get("seed", ())) for link in links)


def player(card):
    """The agent from whose play a filter learned. Only its command names that."""
    return {"agent": found[1]} if not card.agent and (found := re.search(r"--agent (\S+)", card.command)) else {}


def asked_for(card):
    """The arguments of `train` that should find these weights, if they are those of a default or of an extra."""
    agent, defense = (spec and by_default(spec) for spec in (card.agent, card.defense))
    if (card.agent, card.defense) in EXTRAS:
        agent, defense = card.agent, card.defense
    assert ":" not in (defense or "").replace(":seed", "") or (agent, defense) in EXTRAS
    return {"task": card.task, "agent": agent, "defense": defense, "attack": card.attack}


def is_earlier(card):
    """Of a search that has been revised since, which only `verify` plays again."""
    search = installed().find(AttackPlugin, "auto")
    return (card.attack or "").startswith("auto:") and card.revisions["attack"] < search.revision


@pytest.mark.slow
def test_every_folder_is_found_by_default_keys_and_was_scored(monkeypatch):
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", os.devnull)  # nothing can be trained, because nothing can be stored
    scored = {used.sha256 for result in published() for used in result.provenance.weights}
    scored |= {result.provenance.attacker.sha256 for result in published() if result.provenance.attacker}
    for folder in store.folders([ZOO]):
        weights = store.Weights.open(folder)
        buildable = "dapg" not in weights.card.task or find_spec("gymnasium_robotics")
        if buildable and not is_earlier(weights.card) and "kitchen" not in weights.card.task:  # see test_robotics
            assert robustbench_rl.train(**asked_for(weights.card) | player(weights.card), quiet=True).folder == folder
        second_model = weights.card.data and weights.card.defense in ("kalman:seed=1", "kalman:seed=3")  # league's
        assert weights.sha256 in scored or second_model, folder


def test_the_tracked_tree_is_small():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a clone")
    paths = [ROOT / name for name in listed.stdout.split("\0")]
    assert 10e6 < sum(path.stat().st_size for path in paths if path.is_file()) < 45e6


def planned(suite):
    """Beside the published results, which show where a ladder stops because its victim is at the floor."""
    call = robustbench_rl.certify if "certificates" in suite.stem else robustbench_rl.run
    try:
        cells = call(suite=suite, dry_run=True, out=PUBLISHED)
        return {cell["action"] for cell in cells if not (suite.stem == "robust-ppo" and "auto" in cell["attack"])}
    except robustbench_rl.InputError as error:
        assert "pip install gymnasium-robotics" in str(error)
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.parametrize("suite", sorted(PUBLISHED.glob("suites/*.toml")), ids=lambda path: path.stem)
def test_the_leaderboards_suites_train_nothing(suite):
    assert set() < planned(suite) - {"skip"} <= {"run", "reuse"}


@pytest.mark.slow
@pytest.mark.parametrize("suite", sorted(PUBLISHED.glob("suites/papers/*.toml")), ids=lambda path: path.stem)
def test_the_papers_suites_can_be_planned(suite):
    assert planned(suite) <= {"run", "reuse", "train"}


def test_the_main_job_has_its_attackers():
    cells = run(agent="cql", defense=["none", "dmbp"], track="adversary", dry_run=True)
    assert [cell["action"] for cell in cells] == ["run"] * 12


@pytest.mark.slow
def test_dmbp_restores_cql_under_gaussian_noise():
    """With margins for another machine's rounding, which changes every trajectory."""
    (clean,) = run(agent="cql", attack="none", train=False, episodes=10)
    noisy, averaged, denoised = run(agent="cql", defense=["none", "ema", "dmbp"], attack="gaussian", episodes=10)
    assert clean.score > 55
    assert denoised.score > 0.6 * clean.score
    assert denoised.score > 1.5 * max(noisy.score, averaged.score)


@pytest.mark.slow
def test_camp_is_certified_and_no_attack_goes_below_that():
    (certificate,) = robustbench_rl.certify(defense="camp", radius=[0.2, 0.4], train=False, jobs=1)
    assert certificate.episodes == 10_000
    assert certificate.certified[0] >= 175 and certificate.certified[1] >= 130
    attacked = run(defense="camp", attack=["pgd:eps=0.2", "apgd:eps=0.4"], episodes=50)
    assert all(result.ci95[1] >= bound for result, bound in zip(attacked, certificate.certified, strict=True))


def test_pgd_halves_the_undefended_dqn():
    clean, attacked = run(agent="dqn", attack=["none", "pgd:eps=1"], episodes=50, train=False)
    assert clean.mean > 195 and attacked.mean < clean.mean / 2


@pytest.mark.slow
def test_published_auto_is_never_weaker_than_another_attack_or_below_a_certificate():
    """At the floor `auto` stops searching, so there another attack may do still more harm.

    Where it ran at two efforts, the higher one answers for it. A search is not compared with another revision's.
    """
    results = published()
    clean = {(each.task, each.victim_identity): each.mean for each in results if each.attack == "none"}
    compared = 0
    autos = [result for result in results if result.attack.startswith("auto:")]
    outdone = {
        (each.victim_identity, each.attack.replace("effort=high,", "")) for each in autos if "high" in each.attack
    }
    for auto in (each for each in autos if (each.victim_identity, each.attack) not in outdone):
        same = (auto.task, auto.protocol, auto.victim_identity)
        for other in (each for each in results if (each.task, each.protocol, each.victim_identity) == same):
            if other.kind == "certificate":
                bound = other.curve(other.returns).mean(auto.threat.eps)
                assert not auto.threat.certifiable or auto.ci95[1] >= bound, auto.label
            elif other.attack.startswith("auto:") and other.revisions != auto.revisions:
                continue
            elif other.threat.model == auto.threat.model and other.threat.size <= auto.threat.size:
                weaker = Estimate(auto.returns).minus(Estimate(other.returns)).is_positive(0.01)
                assert not weaker or at_floor(auto.mean, auto, clean[auto.task, auto.victim_identity]), other.label
            compared += 1
    assert compared > 30
