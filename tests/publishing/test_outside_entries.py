"""Entries whose plugin, weights or files live elsewhere."""

import csv
import io
import shutil
import sys
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal, run
from made_up import entry, stored
from robustbench_rl.board import sources
from robustbench_rl.board.ranking import ranking
from robustbench_rl.registry.discovery import installed

PLUGIN = """
from robustbench_rl import plugin

@plugin.hookimpl
def register_defenses():
    return [plugin.DefensePlugin(name="lab", smoothing=lambda config: 0.0)]
"""


@pytest.fixture(autouse=True)
def toys_are_bundled(monkeypatch):
    def package(entry):
        return "robustbench-rl" if entry.dist.name == "toy-plugins" else entry.dist.name

    monkeypatch.setattr("robustbench_rl.registry.discovery._package", package)
    installed.cache_clear()
    yield
    installed.cache_clear()


@pytest.fixture
def install(tmp_path):
    """A package that is installed or removed on request. It starts installed."""
    site = tmp_path / "site"
    (info := site / "lab_plugin-1.2.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: lab-plugin\nVersion: 1.2\nProject-URL: Source, https://example.org/lab\n")
    (info / "entry_points.txt").write_text("[robustbench_rl]\nlab = lab_plugin\n")
    (site / "lab_plugin.py").write_text(PLUGIN)

    def switch(present):
        sys.path[:] = [each for each in sys.path if each != str(site)] + [str(site)] * present
        sys.modules.pop("lab_plugin", None)
        installed.cache_clear()

    switch(True)
    yield switch
    switch(False)


def board(folder="leaderboards"):
    rows = csv.DictReader(io.StringIO(cli(f"report {folder} --format csv --track standard").stdout))
    return {(r["defense"], r["note"], "self-reported" in r["flags"]) for r in rows if r["attack"] == "track score"}


def rewrite(change, folder="leaderboards"):
    for path in Path(folder).rglob("*_lab_*.json"):
        change(robustbench_rl.load_results(path)[0]).write(path)


@pytest.mark.slow
def test_it_is_self_reported_until_a_maintainer_has_rerun_it(install):
    *_, result = run(agent="homing", defense=["none", "lab:label=none"], track="standard")
    assert [each.origin for each in result.provenance.plugins] == ["lab-plugin 1.2 from https://example.org/lab"]
    assert result.noting(plugins=[]).identity == result.identity
    assert "self-reported" in cli("submit results").stdout
    filed = {path: path.read_bytes() for path in Path("leaderboards").rglob("*.json")}

    install(False)
    assert cli_json("submit leaderboards --dry-run") == {"filed": [], "present": 10, "self_reported": 5, "unbuilt": {}}
    assert {each["status"] for each in cli_json("verify leaderboards --sample 4 --seed 0 --jobs 1")} == {"agrees"}
    assert "install, lab-plugin 1.2 from https://example.org/lab" in refusal("verify leaderboards --record")
    marked = {("none", "", False), ("lab", "self-reported", True)}
    assert board() == marked

    install(True)
    assert "--episodes" in refusal("verify leaderboards --record --episodes 2")
    assert "whole leaderboard" in refusal("verify leaderboards/point --record")
    assert len(cli_json("verify leaderboards --record --jobs 1")) == 4  # the fifth is waived
    assert board() == {("none", "", False), ("lab", "", False)}
    assert filed == {path: path.read_bytes() for path in filed}

    assert cli("submit leaderboards --to another").exit_code == 0 and board("another") == marked
    rewrite(lambda each: each.scored([value + 1 for value in each.returns]) if each.returns else each)
    assert cli("verify leaderboards --record --jobs 1").exit_code == 1 and board() == marked


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda r: r.noting(elsewhere=[]), "file it with submit"),
        (lambda r: r.labelled({"agent": "cql"}), "file it with submit"),
        (lambda r: r.noting(plugins=[], elsewhere=[], files={}), "unknown defense 'lab'"),
        (lambda r: r.noting(blind=True), "blind should be"),
        (lambda r: r.updated(threat=r.threat.model_copy(update={"units": "std"})), "threat should be"),
        (lambda r: r.updated(revisions=r.revisions | {"attack": 99}), "revision of"),
    ],
)
def test_what_can_be_checked_without_the_package_still_is(install, change, reason):
    run(agent="homing", defense="lab", track="standard")
    robustbench_rl.submit()
    install(False)
    rewrite(change)
    done = cli("submit leaderboards --dry-run")
    assert done.exit_code == 2 and reason in done.stderr


def test_weights_attackers_and_files_may_live_elsewhere():
    Path("notes.txt").write_text("mine")
    run(agent=["homing:notes=notes.txt", "homing"], track="standard")
    robustbench_rl.certify(agent="drift:steps=2,validations=1", defense="smoothing:sigma=0.1", episodes=500, jobs=1)
    run(agent="homing", attack="bump")
    robustbench_rl.submit()
    shutil.rmtree("home")
    Path("notes.txt").unlink()
    assert cli_json("submit leaderboards --dry-run")["self_reported"] == 7
    needs = {need for each in robustbench_rl.load_results("leaderboards") for need in each.provenance.elsewhere}
    assert {need.partition(":")[0] for need in needs} == {
        "the weights of drift",
        "the files of homing",
        "the weights of bump",
    }
    assert "self-reported: " in cli("report leaderboards --attack bump").stdout
    assert len(sources.read([Path("results")], Path("leaderboards")).boards[0].results) == 12


def test_a_self_reported_seed_or_baseline_moves_no_other_entry():
    outside = {"elsewhere": ["the weights"]}
    results = entry("a", *[[1, 3]] * 3) + entry("a", *[[90] * 20] * 3, training_seed=1, provenance=outside)
    folder = stored(results + entry("blind", [50] * 20, provenance=outside | {"blind": True}))
    (folder / "verified.jsonl").write_text("{")
    shelf = sources.read([], folder)
    assert "verified.jsonl is damaged" in shelf.problems[0] and "damaged" in cli("verify results --record").stderr
    assert [(each.entry.label, each.score.mean, each.doubts) for each in ranking(shelf.boards[0], "standard").placings][
        ::2
    ] == [
        ("a + none (self-reported)", 90, ["self-reported"]),
        ("a + none", 2, []),
    ]
