import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import robustbench_rl
from helpers import cli, cli_json, run, score
from made_up import stored
from robustbench_rl.estimates import Estimate
from robustbench_rl.plugin import AgentPlugin, TaskPlugin
from robustbench_rl.publishing import agreement
from robustbench_rl.registry.discovery import installed


def rewrite(change, pattern="*.json"):
    for path in Path("results").rglob(pattern):
        change(robustbench_rl.load_results(path)[0]).write(path)


def rejected(line="submit results"):
    done = cli(line)
    assert done.exit_code == 2 and not Path("leaderboards").exists(), done.output
    return done.stderr


def test_complete_results_are_filed_once():
    results = run(agent="homing", track="standard") + robustbench_rl.certify(
        agent="threshold", defense="smoothing", jobs=1
    )
    assert len(cli_json("submit results --dry-run")["filed"]) == 6 and not Path("leaderboards").exists()
    assert len(cli_json("submit results")["filed"]) == 6
    assert {each.identity for each in robustbench_rl.load_results("leaderboards")} == {
        each.identity for each in results
    }
    assert cli_json("submit results") == {"filed": [], "present": 6, "self_reported": 6, "unbuilt": {}}

    run(agent="homing", attack="uniform:eps=0.3", out="more")  # what is filed already makes it complete
    assert len(cli_json("submit more")["filed"]) == 1
    rewrite(lambda each: each.scored([value + 1 for value in each.returns]), "homing_none_none*")
    assert "other scores for this cell are filed" in cli("submit results").stderr


def test_an_entry_needs_one_track_or_the_one_that_is_named():
    run(agent="homing", track="noise")
    rewrite(provenance(standard_attacks=["none"]))  # a new result cannot bring lists of its own
    assert "lacks the standard attack pgd:eps=0.2" in rejected("submit results --track standard")
    assert cli_json("submit results")["filed"]


def test_a_long_result_is_filed_compressed_and_works_as_any_other():
    asked = {"agent": "threshold", "defense": "smoothing", "episodes": 8_000, "jobs": 1}
    (made,) = robustbench_rl.certify(**asked)
    (filed,) = map(Path, cli_json("submit results")["filed"])
    assert filed.name.endswith(".json.gz") and json.loads(gzip.decompress(filed.read_bytes()))["mean"] == made.mean
    assert cli_json("submit results")["present"] == 1
    assert [cell["action"] for cell in robustbench_rl.certify(**asked, out="leaderboards", dry_run=True)] == ["reuse"]
    filed.with_suffix("").write_bytes(gzip.decompress(filed.read_bytes()))  # as gunzip --keep does
    assert [each.returns for each in robustbench_rl.load_results("leaderboards")] == [made.returns]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"{}", "Not a gzipped file"),
        (lambda: gzip.compress(b"{}")[:-9], "ended before"),
        (lambda: gzip.compress(b"{}")[:10] + b"\xff" * 9, "decompressing"),
        (lambda: gzip.compress(bytes(50_000_001), 1), "more than the limit of 50,000,000 bytes"),
    ],
)
def test_a_damaged_compressed_result_is_named(content, cause):
    Path("results").mkdir()
    Path("results/one.json.gz").write_bytes(content())
    assert "one.json.gz is damaged" in rejected() and cause in rejected()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"attack": "none"}, "is complete on no track"),
        ({"seed": 3}, "evaluation seed is 3"),
        ({"episodes": 2}, "needs at least 8"),
        ({"agent": "homing:fault=nan"}, "it failed"),
        ({"agent": lambda x: -x, "task": "point"}, "live object"),
    ],
)
def test_results_that_break_the_protocol_are_refused(options, reason):
    run(**{"agent": "homing", "track": None if "attack" in options else "standard"} | options)
    assert reason in rejected()


def provenance(**changes):
    return lambda each: each.updated(provenance=each.provenance.model_copy(update=changes))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (provenance(blind=True), "blind should be"),
        (provenance(max_return=50.0), "bounds on return should be"),
        (lambda r: r.updated(configs=r.configs | {"attack": r.configs["attack"] | {"eps": 0.9}}), "eps=0.9"),
        (lambda r: r.updated(configs=r.configs | {"defense": []}), "do not describe its defense"),
        (lambda r: r.updated(threat=r.threat.model_copy(update={"eps": 0.5})), "threat should be"),
        (lambda r: r.updated(threat=r.threat.model_copy(update={"max_used": 0.5})), "past its budget"),
    ],
)
def test_edited_claims_are_caught_by_both_commands(change, reason):
    run(agent="homing", attack="pgd:eps=0.1")
    rewrite(change)
    assert reason in rejected()
    (verdict,) = cli_json("verify results --jobs 1", status=1)
    assert verdict["status"] == "disagrees" and reason in verdict["reason"]


def one_return(value):
    return lambda each: each.scored([value(each.returns[0]), *each.returns[1:]])


@pytest.mark.parametrize("recorded", [{}, {"min_return": None, "max_return": None}])
@pytest.mark.parametrize(("value", "reason"), [(2, "maximum of 1"), (-1, "floor of 0")])
def test_returns_outside_the_tasks_bounds_are_refused(recorded, value, reason):
    run(agent="threshold", attack="none")
    rewrite(lambda each: one_return(lambda _: value)(provenance(**recorded)(each)))
    assert reason in rejected() and reason in cli_json("verify results --jobs 1", status=1)[0]["reason"]


def test_an_implausible_return_is_refused():
    run(agent="homing", track="standard")
    rewrite(one_return(lambda _: 500.0), "homing_none_none*")
    assert "episode 1, 500, is implausible" in rejected()


@pytest.mark.parametrize(("claim", "reason"), [({"sha256": "0" * 64}, "not those"), ({"seed": 7}, "seed should be 0")])
def test_false_claims_about_weights_are_refused(claim, reason):
    run(task="point", agent="drift:steps=2,validations=1", attack="none")
    assert "weights" not in rejected()
    rewrite(lambda each: provenance(weights=[each.provenance.weights[0].model_copy(update=claim)])(each))
    assert reason in rejected()


@pytest.mark.parametrize(("claim", "reason"), [({"sha256": "0" * 64}, "not those"), (None, "no attacker")])
def test_false_claims_about_an_attacker_are_refused(claim, reason):
    run(agent="homing", attack="bump")
    assert "attacker" not in rejected()
    rewrite(lambda each: provenance(attacker=claim and each.provenance.attacker.model_copy(update=claim))(each))
    assert reason in rejected()


def test_configs_are_checked_without_the_code_that_a_result_names():
    made = score(agent="homing", out="elsewhere")
    configs = made.configs | {"agent": {"factory": "other.py:make"}}
    stored([made.updated(agent="python:factory=mine.py:make", configs=configs)])
    assert "its spec gives mine.py:make" in rejected()


def test_verify_catches_a_fifth_more_return():
    run(task="cartpole-1", agent=["dqn", "random"], attack="none", episodes=20)
    done = cli("verify results --jobs 1")
    assert done.exit_code == 0 and "2 agree" in done.stdout and "smallest detectable gap 1 (0.5%)" in done.stdout
    rewrite(lambda each: each.scored([1.2 * value for value in each.returns]), "dqn*")
    verdicts = cli_json("verify results --jobs 1", status=1)
    assert [(v["status"], round(v["stored_mean"] / v["rerun_mean"], 6)) for v in verdicts] == [
        ("disagrees", 1.2),
        ("agrees", 1),
    ]
    assert len(cli_json("verify results --jobs 1 --sample 1 --seed 0 --episodes 5")) == 1


def test_an_edited_certificate_is_caught():
    robustbench_rl.certify(agent="threshold", defense="smoothing", jobs=1)
    assert cli("verify results --jobs 1").exit_code == 0
    rewrite(lambda each: each.updated(certified=[1.0] * len(each.radii)))
    assert "bounds do not follow" in cli_json("verify results", status=1)[0]["reason"]


def test_the_level_is_shared_and_the_detectable_gap_is_found_four_times_in_five(monkeypatch):
    rng = np.random.default_rng(0)

    def verdicts(gap, level):
        pairs = ([Estimate([*rng.normal(mean, 10, 20)]) for mean in (100 + gap, 100)] for _ in range(300))
        return [agreement.gap(*pair, level) for pair in pairs]

    honest = verdicts(0, 0.05)
    assert stats.binomtest(sum(bool(each.problem) for each in honest), 300, 0.05, "greater").pvalue > 0.05
    detectable = np.mean([each.detectable for each in honest])
    assert np.mean([bool(each.problem) for each in verdicts(detectable, 0.05)]) == pytest.approx(0.8, abs=0.08)

    levels, gap = [], agreement.gap
    monkeypatch.setattr(agreement, "gap", lambda a, b, level: levels.append(level) or gap(a, b, level))
    run(agent="homing:gain=1,gain=2,gain=3,gain=4", attack="none")
    robustbench_rl.verify("results", jobs=1)
    assert levels == [0.05 / 4] * 4


TRIPWIRE = "import pathlib\npathlib.Path('ran').touch()\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"agent": "python:factory=tripwire.py:make"},
        {"task": "gym:id=tripwire:Lopsided-v0"},
        {"task": "d4rl:env=tripwire:X-v0,path=tripwire.py"},
    ],
)
def test_code_that_a_result_names_is_not_imported(fields):
    Path("tripwire.py").write_text(TRIPWIRE)
    result = score(agent="homing", out="elsewhere")
    kinds = {"agent": AgentPlugin, "task": TaskPlugin}
    revisions = {role: installed().find(kinds[role], spec.partition(":")[0]).revision for role, spec in fields.items()}
    stored([result.updated(**fields, revisions=result.revisions | revisions)])
    assert "--trust" in cli_json("verify results", status=2)[0]["reason"]
    for line in ("submit results", "report"):
        cli(line)
    assert not Path("ran").exists()


def test_with_trust_it_is_and_missing_weights_are_not_trained():
    Path("mine.py").write_text("def make(*spaces):\n    return lambda x: -x\n")
    run(task="point", agent=["python:factory=mine.py:make", "drift:steps=2,validations=1"], attack="none")
    Path("home").rename("gone")
    verdicts = cli_json("verify results --trust --jobs 1")
    assert [each["status"] for each in verdicts] == ["unverified", "agrees"] and "--train" in verdicts[0]["reason"]


def test_a_trace_holds_the_first_episode_and_changes_no_score():
    options = {"agent": "homing", "defense": "ema:alpha=0.5", "attack": "shift:by=0.1"}
    plain, traced = score(**options), score(**options, trace=True)
    true, delivered, estimate = (np.array(part) for name, part in traced.trace if name != "sensors")
    assert plain.trace is None and traced.returns == plain.returns
    assert true.shape == (20, 2) and np.allclose(true[0], np.random.default_rng(0).uniform(-1, 1, 2), atol=1e-4)
    assert np.allclose(delivered, true + 0.1, atol=1e-4)
    assert np.allclose(estimate[1:], (estimate[:-1] + delivered[1:]) / 2, atol=1e-4)
    (path,) = Path("results").rglob("*.json")
    assert json.loads(path.read_text())["trace"] and score(**options).trace == traced.trace
