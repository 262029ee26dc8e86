"""Result files, their reuse, and what happens to bad ones."""

import json
from pathlib import Path

import pytest
from scipy import stats

import made_up
import robustbench_rl
from helpers import cli, cli_json, run, score
from robustbench_rl.board.doubts import doubts
from robustbench_rl.printing.certificate_table import certificate_tables
from robustbench_rl.printing.table import brief

ONE = "run --agent homing --attack gaussian:eps=0.1 --jobs 1"


def stored():
    return sorted(Path("results").rglob("*.json"))


def test_a_result_holds_the_contract():
    (printed,) = cli_json(f"{ONE} --defense ema:alpha=0.25 --no-baseline --seed 2")
    (path,) = stored()
    result = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert result == printed
    expected = {"format": 2, "kind": "run", "task": "point", "defense": "ema:alpha=0.25", "seed": 2, "episodes": 8}
    assert expected.items() <= result.items()
    assert result["configs"]["attack"] == {"eps": 0.1, "units": "raw", "sensors": "", "scale": None, "sensor_sizes": ""}
    assert result["revisions"] == {"task": 1, "agent": 1, "defense": [1], "attack": 1}
    low, high = stats.ttest_1samp(result["returns"], 0).confidence_interval()
    assert result["ci95"][0] < low < high < result["ci95"][1]
    assert result["score"] == pytest.approx(100 * (result["mean"] + 20) / 20)
    again = result["provenance"]["command"].removeprefix("robustbench-rl ")
    assert cli_json(f"{again} --jobs 1 --out elsewhere")[0]["returns"] == result["returns"]


def test_results_stored_in_format_1_open():
    results = robustbench_rl.load_results(Path(__file__).parents[1] / "stored" / "format-1")
    assert sorted((r.kind, r.status) for r in results) == [("certificate", "ok"), ("run", "ok"), ("run", "skipped")]
    assert {tuple(r.returns or ()) for r in results if r.kind == "certificate"} == {(1, 1, 1, 1)}


def test_a_cell_is_reused_only_if_everything_matches():
    notes = Path("notes.txt")
    notes.write_text("one")
    options = {"agent": "homing:notes=notes.txt", "attack": "gaussian:eps=0.1"}
    first = score(**options)
    written = stored()[0].stat().st_mtime_ns
    assert score(**options | {"attack": "GAUSSIAN:units=raw,eps=1/10"}) == first
    assert [path.stat().st_mtime_ns for path in stored()] == [written]
    for count, change in enumerate(
        [{"seed": 1}, {"episodes": 3}, {"protocol": "paper"}, {"task": "point:frames=2"}], 2
    ):
        score(**options | change)
        assert len(stored()) == count
    notes.write_text("two")
    assert score(**options).provenance.files != first.provenance.files
    assert len(stored()) == 6


@pytest.mark.parametrize(("known", "reused"), [({"eps": 0.1}, True), ({"eps": 0.1, "units": "std"}, False)])
def test_a_new_key_keeps_stored_results_and_a_new_default_damages_none(known, reused):
    (first,) = cli_json(ONE)
    (path,) = stored()
    path.unlink()
    path.with_stem("homing_none_gaussian_old").write_text(
        json.dumps(first | {"configs": first["configs"] | {"attack": known}})
    )
    assert cli_json(f"{ONE} --dry-run")[0]["action"] == ("reuse" if reused else "run")
    assert (cli_json(ONE)[0]["configs"]["attack"] == known) == reused
    assert not list(path.parent.glob("*.damaged"))


def test_a_file_that_changes_in_mid_run_fails_the_cell(monkeypatch):
    notes = Path("notes.txt")
    notes.write_text("one")
    monkeypatch.setattr("toy_plugins.Points.close", lambda self: notes.write_text("two"))  # after the first shard
    (result,) = run(agent="homing:notes=notes.txt", attack="none")
    assert "changed while it was being scored" in result.reason


def test_live_objects_are_never_reused():
    assert score(task="point", agent=lambda x: -x).mean != score(task="point", agent=lambda x: x).mean
    assert len(robustbench_rl.load_results()) == 2


def inflate(text):
    result = json.loads(text)
    return json.dumps(result | {"mean": result["mean"] + 1})


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "",
        lambda text: "[]",
        inflate,
        lambda text: text.replace('"seed": 0', '"seed": 1'),
        lambda text: json.dumps(json.loads(text) | {"returns": [float("nan")] * 8}),
    ],
)
def test_a_damaged_result_is_named_kept_and_run_again(damage):
    (good,) = cli_json(ONE)
    (path,) = stored()
    path.write_text(damaged := damage(path.read_text()))
    result = cli(f"{ONE} --json")
    assert path.name in result.stderr and "damaged" in result.stderr
    assert json.loads(result.stdout)[0]["returns"] == good["returns"]
    assert [kept.read_text() for kept in path.parent.glob("*.damaged")] == [damaged]


def test_a_newer_format_is_left_alone(capsys):
    cli_json(ONE)
    (path,) = stored()
    path.write_text('{"format": 99}')
    (result,) = cli_json(ONE, status=1)
    assert "upgrade" in result["reason"]
    assert path.read_text() == '{"format": 99}'
    assert robustbench_rl.load_results("results") == []
    assert path.name in capsys.readouterr().err


def test_a_failed_cell_is_tried_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("toy_plugins.Points.step", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in cli_json(ONE, status=1)[0]["reason"]
    assert [result.status for result in robustbench_rl.load_results()] == ["failed"]
    cli_json(ONE)
    assert [result.status for result in robustbench_rl.load_results()] == ["ok"]


def test_the_table_shows_the_worst_case_and_why_there_are_gaps():
    results = {
        (r["defense"], r["attack"]): r for r in cli_json("run --agent homing --defense ema --track standard --jobs 1")
    }
    lines = cli("run --agent homing --defense ema --track standard").stdout.splitlines()
    (worst,) = [line for line in lines if "standard track score" in line]
    for defense in ("none", "ema"):
        assert f"{results[defense, 'pgd:eps=0.2']['score']:.1f} [" in worst
    assert worst.count("!") == 2 and any("waiver" in line for line in lines)
    assert any("skipped" in line and "'critic'" in line for line in lines)
    assert lines[-2] == f"Results are in {Path('results').resolve()}"
    assert "incomplete" in cli("run --agent homing:fault=detach --track standard --jobs 1").stdout


def test_names_stay_text():
    result = cli("""run --agent 'homing:fault="[bold]:smile:/../x"' --attack none --jobs 1""")
    assert 'homing:fault="[bold]:smile:/../x" on point' in result.stdout
    assert [path.parent for path in stored()] == [Path("results/point")]


def test_doubts_need_a_significant_paired_difference():
    noise, small, large = run(agent="homing", attack=["uniform:eps=0.3", "pgd:eps=0.3", "pgd:eps=0.6"], episodes=20)
    assert doubts([noise, small, large]) == []
    swapped = [noise.scored(small.returns), small.scored(noise.returns), large.scored([r + 1 for r in noise.returns])]
    found = {(doubt.result.attack, doubt.name) for doubt in doubts(swapped)}
    assert found == {("pgd:eps=0.3", "random-beats-adaptive"), ("pgd:eps=0.6", "return-rises-with-eps")}
    luck = small.scored([r + (0.1 if i else -1.8) for i, r in enumerate(noise.returns)])
    assert luck.mean > noise.mean and doubts([noise, luck]) == []


@pytest.mark.parametrize(("win", "shown"), [(1, "0.59 [0.56, 0.62]"), (100, "59.0 [55.9, 62.1]")])
def test_small_returns_are_printed_finely_enough_to_show_their_interval(win, shown):
    returns = [win] * 590 + [0] * 410
    assert brief(made_up.result("a", "none", returns)) == shown
    assert shown in str(list(certificate_tables([made_up.certificate("a", returns)]))[1])
