"""The bundled weights: whole, found by their own commands, and as good as the docs say."""

import shlex
from pathlib import Path

import pytest

import robustbench_rl
from helpers import ROOT, cli_json, run
from robustbench_rl.estimates import Estimate
from robustbench_rl.store import weights as store
from robustbench_rl.store.limits import at_floor
from robustbench_rl_plugins import zoo

ZOO = Path(zoo.__file__).parent
PUBLISHED = ROOT / "leaderboards"
SUITES = sorted(PUBLISHED.glob("suites/*.toml"))
CELL = ("task", "agent", "defense", "attack", "protocol", "seed", "episodes")


def test_each_cards_command_finds_its_weights(monkeypatch):
    monkeypatch.setattr("robustbench_rl.building.assets.fit", pytest.fail)
    for folder in store.folders([ZOO]):
        command = store.Weights.open(folder).card.command
        assert cli_json(shlex.join(shlex.split(command)[1:]))["folder"] == str(folder)
    assert 0 < sum(path.stat().st_size for path in ZOO.rglob("*") if path.is_file()) < 30e6


def test_the_suites_regenerate_the_published_results_with_no_training():
    planned = set()
    for suite in SUITES:
        kind = "certificate" if "certificates" in suite.stem else "run"
        call = robustbench_rl.run if kind == "run" else robustbench_rl.certify
        cells = call(suite=suite, dry_run=True, out=PUBLISHED)
        assert {cell["action"] for cell in cells} <= {"reuse", "skip"}, suite
        planned |= {(kind, *(cell[name] for name in CELL)) for cell in cells}
    results = [result for result in robustbench_rl.load_results(PUBLISHED) if not result.provenance.elsewhere]
    assert planned == {(result.kind, *(getattr(result, name) for name in CELL)) for result in results}

    scored = {used.sha256 for result in results if result.returns for used in result.provenance.weights}
    scored |= {result.provenance.attacker.sha256 for result in results if result.provenance.attacker}
    assert scored == {store.Weights.open(folder).sha256 for folder in store.folders([ZOO])}


@pytest.mark.parametrize("suite", sorted(PUBLISHED.glob("suites/papers/*.toml")), ids=lambda path: path.stem)
def test_the_papers_suites_can_be_planned(suite):
    try:
        cells = run(suite=suite, dry_run=True)
    except robustbench_rl.InputError as error:
        assert "pip install gymnasium-robotics" in str(error)
        pytest.skip(str(error))
    assert {cell["action"] for cell in cells} <= {"run", "train"}


@pytest.mark.slow
def test_dmbp_restores_cql_under_gaussian_noise():
    """With margins for another machine's rounding, which changes every trajectory."""
    (clean,) = run(agent="cql", attack="none", train=False, episodes=10)
    noisy, averaged, denoised = run(agent="cql", defense=["none", "ema", "dmbp"], attack="gaussian", episodes=10)
    assert clean.score > 55
    assert denoised.score > 0.75 * clean.score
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


def test_published_auto_is_never_weaker_than_another_attack_or_below_a_certificate():
    """At the floor `auto` stops searching, so there another attack may do still more harm.

    Where it ran at two efforts, the higher one answers for it.
    """
    results = [result for result in robustbench_rl.load_results(PUBLISHED) if result.returns]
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
            elif other.threat.model == auto.threat.model and other.threat.size <= auto.threat.size:
                weaker = Estimate(auto.returns).minus(Estimate(other.returns)).is_positive(0.01)
                assert not weaker or at_floor(auto.mean, auto, clean[auto.task, auto.victim_identity]), other.label
            compared += 1
    assert compared > 30
