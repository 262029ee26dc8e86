"""`--track` from the command to the board."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal, run, spaces_task, task_of
from robustbench_rl import InputError

ASKED = "--task steep --agent homing --jobs 1"


def test_a_ladder_stops_at_the_floor_and_the_entry_is_whole():
    printed = cli(f"run {ASKED} --track adversary")
    assert printed.exit_code == 0 and "higher budgets are not run" in printed.stderr
    results = robustbench_rl.load_results("results")
    assert sorted(each.threat.size for each in results) == [0, 0.01, 5]
    assert {each.episodes for each in results} == {40}
    for words in ("at most", "track score", "No other published entry", "robustbench-rl app"):
        assert words in printed.stdout
    assert [cell["action"] for cell in cli_json(f"run {ASKED} --track adversary --dry-run")] == ["reuse"] * 3

    Path("board").mkdir()
    assert "It is complete for --track adversary" in cli("submit results --to board --track standard").stderr
    assert "nothing on the noise track" in cli("submit results --to board --track noise").stderr
    assert len(cli_json("submit results --to board --track adversary")["filed"]) == 3
    assert cli("submit board --to board --dry-run").exit_code == 0


def test_with_no_attack_and_no_track_run_gives_the_whole_verdict_cheap_rows_first():
    printed, task = cli(f"run {ASKED}"), task_of("steep")
    order = re.findall(r"under (\S+) on steep: \S+ \[", printed.stderr)
    assert order[:9] == ["none", *(spec.removesuffix(",norm=linf") for spec in task.noise_attacks)]
    assert sorted(order[9:]) == ["best:eps=0.01,members=bump", "best:eps=5,members=bump", "pgd:eps=0.1", "pgd:eps=0.2"]
    assert {each.episodes for each in robustbench_rl.load_results()} == {task.episodes}
    assert "noise track score" in printed.stdout and "adversary track score" in printed.stdout


def test_without_training_the_verdict_skips_its_search_and_a_track_is_refused():
    rungs = [each for each in cli_json(f"run {ASKED} --no-train") if each["attack"].startswith("best")]
    assert [each["status"] for each in rungs] == ["skipped"] * 3 and "robustbench-rl train" in rungs[0]["reason"]
    assert "training is off" in refusal(f"run {ASKED} --no-train --track adversary")


def test_a_dry_run_counts_a_trainings_teachers_once():
    asked = "--task hopper-medium-replay --agent cql --defense league:seed=8 --dry-run"
    work = cli_json(f"train {asked}")
    assert [each["work"].split()[0] for each in work[1:]] == ["kalman:seed=8", "kalman:seed=9", "cql"]
    cells = cli_json(f"run {asked} --no-baseline --track noise")
    assert [cell["seconds"] for cell in cells] == [
        round(sum(each["seconds"] for each in work)),
        *[0] * (len(cells) - 1),
    ]
    assert "In all" in cli(f"train {asked}").stdout
    assert not Path("home/weights").exists()


def test_a_submission_cannot_change_a_boards_lists():
    run(task="steep", agent="homing", track="noise")
    for path in Path("results").rglob("*.json"):
        content = json.loads(path.read_text())
        content["provenance"]["tracks"]["ladder"] = {"pgd:eps=0.01": 0.01}
        path.write_text(json.dumps(content))
    robustbench_rl.submit("results", to="board", track="noise")
    assert {len(each.provenance.tracks.ladder) for each in robustbench_rl.load_results("board")} == {3}


@pytest.mark.slow
def test_a_place_is_given_among_the_published_entries():
    printed = cli("certify --defense noisynet:sigma=0.6 --no-train --track certified --episodes 300 --jobs 1").stdout
    assert "radius 0.8" in printed and "Among the published entries it takes place" in printed
    same = cli_json("run --defense noisynet:sigma=0.6 --no-train --track certified --episodes 300")
    assert [each["radii"] for each in same] == [[0.2, 0.4, 0.6, 0.8, 1.0]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --agent cql --track adversery", "'adversary'"),
        ("certify --defense camp --track noise", "run --track noise"),
        ("run --defense camp --track certified --attack pgd", "takes no attack"),
        ("report --track nois", "noise"),
        ("report --track noise --view paper", "its own columns"),
        ("report --track adversary --task hopper-expert", "run --track adversary"),
    ],
)
def test_a_track_that_does_not_fit_is_refused(line, cause):
    assert cause in refusal(line)


def test_default_noise_suits_the_observations():
    def masks(task):
        return [spec for spec in task.noise_attacks if spec.startswith("mask")]

    assert masks(task_of("hopper")) == ["mask:dims=1", "mask:dims=3"]
    assert masks(task_of("cartpole-5")) == ["mask:dims=1", "mask:dims=2"]
    assert masks(spaces_task((1,), True)) == masks(spaces_task((1, 8, 8), True)) == []
    threats = [cell["attack"] for cell in run(agent="dqn", track="noise", dry_run=True)]
    assert "uniform:eps=0.1,norm=linf" in threats
    assert threats[-3:] == ["bias:eps=0.05", "delay:steps=1", "dropout:rate=0.5"]


@pytest.mark.parametrize("ladder", [(0.2, 0.1), (0, 1), (0.1, 0.1), (float("nan"),), (1, float("inf"))])
def test_a_ladder_must_rise(ladder):
    with pytest.raises(InputError, match="rising"):
        replace(task_of("cartpole-1"), ladder=ladder)
