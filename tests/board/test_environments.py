"""One board for each environment, whatever its entries were trained on, and what `report` shows of it by default."""

import csv
import io
import shlex

import pytest

import robustbench_rl
from made_up import board_of, certificate, result, stored
from robustbench_rl.board import details

LISTS = {"noise": ["gaussian:eps=0.1"], "ladder": {"auto:eps=0.1": 0.1}, "radii": [0.1], "episodes": 20}


def victim(agent, task, scores, dataset=None, episodes=20, **about):
    data = dataset and {"id": f"lab/toy/{dataset}"}
    used = {"agent": agent, "defense": None, "sha256": f"{agent}{dataset}", "seed": 0, "steps": 1, "budget": {}}
    about = {"family": "toy", "tracks": LISTS, "weights": [used | {"data": data, "command": "rm -rf ~"}]} | about
    return [
        result(agent, attack, [mean - 1, mean + 1] * (episodes // 2), task=task, provenance=about)
        for attack, mean in scores.items()
    ]


def attacked(clean, worst):
    return {"none": clean, "auto:eps=0.1": worst}


def rows(attack="track score", **asked):
    found = csv.DictReader(io.StringIO(robustbench_rl.report(format="csv", **asked)))
    return [row for row in found if row["attack"] == attack]


@pytest.fixture
def mixed():
    return stored(
        victim("ppo", "toy", attacked(90, 40))
        + victim("bc", "toy-expert", attacked(80, 50), "expert-v0")
        + victim("bc", "toy-poor", attacked(30, 20), "poor-v0", standard_attacks=["none"], created="2027")
    )


def test_entries_rank_together_and_say_what_they_were_trained_on(mixed):
    assert [(row["rank"], row["board"], row["task"], row["trained_on"]) for row in rows(task="toy")] == [
        ("1", "toy", "toy-expert", "dataset expert-v0"),
        ("2", "toy", "toy", "simulator"),
        ("3", "toy", "toy-poor", "dataset poor-v0"),
    ]
    labels = {entry.label for entry in board_of(robustbench_rl.load_results()).entries}
    assert labels == {"ppo + none", "bc + none (expert-v0)", "bc + none (poor-v0)"}


def test_a_task_with_a_dataset_shows_its_own_entries(mixed):
    assert [(row["rank"], row["dataset"], row["value"]) for row in rows(task="toy-poor")] == [
        ("1", "lab/toy/poor-v0", "20.0")
    ]


def test_the_same_weights_under_two_tasks_are_one_entry_and_the_longer_run_counts():
    runs = victim("ppo", "toy", attacked(90, 40), episodes=100)
    runs += victim("ppo", "toy-poor", attacked(91, 45) | {"gaussian:eps=0.1": 70}, episodes=50)
    (entry,) = board_of(runs).entries
    assert [entry.cell(name).mean for name in ("auto:eps=0.1", "gaussian:eps=0.1")] == [40, 70]
    assert (entry.task, entry.training_seeds) == ("toy", 1)


def test_a_gap_that_names_no_weights_goes_with_its_own_datasets_entry():
    gap = result("bc", "pgd:eps=0.1", task="toy-poor", provenance={"family": "toy", "weights": []})
    board = board_of(victim("bc", "toy-expert", {"none": 80}, "e"), victim("bc", "toy-poor", {"none": 30}, "p"), [gap])
    assert {entry.task: "pgd:eps=0.1" in entry.columns for entry in board.entries} == {
        "toy-expert": False,
        "toy-poor": True,
    }


def test_the_default_is_the_adversary_track_with_the_others_beside_it():
    noisy = "gaussian:eps=0.1"
    stored(
        victim("calm", "toy", attacked(90, 10) | {noisy: 85})
        + victim("tough", "toy", attacked(70, 60) | {noisy: 65, "pgd:eps=0.3": 33})
        + victim("untried", "toy", {"none": 99, noisy: 98})
        + [certificate("proved", [50] * 99, provenance={"family": "toy", "tracks": LISTS, "min_return": 0})]
    )
    assert [(row["agent"], row["rank"]) for row in rows()] == [
        ("tough", "1"),
        ("calm", "2"),
        ("untried", ""),
        ("proved", ""),
    ]
    assert {row["track"] for row in rows()} == {"adversary"}
    assert {row["agent"]: row["rank"] for row in rows("noise score")} == {"untried": "1", "calm": "2", "tough": "3"}
    assert [row["agent"] for row in rows("certified score")] == ["proved"]
    assert [row["value"] for row in rows("pgd:eps=0.3")] == ["33.0"]


def test_a_few_attacks_of_ones_own_still_make_a_report():
    stored(victim("a", "toy", {"pgd:eps=0.3": 33, "gaussian:eps=0.7": 44}))
    text = robustbench_rl.report()
    assert all(words in text for words in ("33.0 [", "44.0 [", "--track adversary")) and "Rank" not in text


def test_the_command_that_trains_an_entry_comes_from_its_specs():
    (run,) = victim("bc:preset=compact", "toy-poor", {"none": 30}, "poor-v0")
    (line,) = details.training_commands(run)
    assert shlex.split(line) == ["robustbench-rl", "train", "--task", "toy-poor", "--agent", "bc:preset=compact"]
    assert not any("rm -rf" in item.text for row in details.provenance([run]).rows for item in row)
