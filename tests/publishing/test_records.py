"""A published result stays valid, whatever becomes of the defaults, revisions, lists and weights that it names."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import robustbench_rl
import toy_plugins
from helpers import cli, cli_json, run
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.choices import TaskChoice

DRIFT = "drift:steps=2,validations=1"


@pytest.fixture
def change(monkeypatch):
    """Replace something in the toy plugins, as a later release might."""

    def replace(name, value):
        monkeypatch.setattr(toy_plugins, name, value)
        installed.cache_clear()

    yield replace
    installed.cache_clear()


def publish(**options):
    run(**{"task": "point", "agent": "homing", "track": "standard"} | options)
    robustbench_rl.submit()
    return contents()


def contents():
    return {path: path.read_bytes() for path in Path("leaderboards").rglob("*.json")}


def edit(change, folder="leaderboards"):
    for path in Path(folder).rglob("*.json"):
        change(stored := json.loads(path.read_text()))
        path.write_text(json.dumps(stored))


def statuses(options=""):
    return {each["status"] for each in json.loads(cli(f"verify leaderboards --jobs 1 --json {options}").stdout)}


def test_where_its_task_lacks_a_package_it_is_partly_checked_and_a_new_result_is_refused(monkeypatch):
    publish()

    def lacking(self):
        raise robustbench_rl.InputError("pip install points")

    monkeypatch.setattr(TaskChoice, "built", property(lacking))
    done = cli("submit leaderboards --dry-run")
    assert done.exit_code == 0 and "Those of point were only partly checked: pip install points" in done.stdout
    refused = cli("submit results --to another")
    assert refused.exit_code == 2 and "pip install points" in refused.stderr


@pytest.mark.slow
def test_it_outlives_a_default(change):
    filed = publish()

    class Keener(toy_plugins.HomingConfig):
        gain: float = 5.0

    change("HomingConfig", Keener)
    assert {each.agent for each in robustbench_rl.load_results("leaderboards")} == {"homing:gain=3"}
    assert cli_json("submit leaderboards --dry-run")["present"] == len(filed) and statuses() == {"agrees"}
    run(task="point", agent="homing:gain=3", track="standard", out="again")
    assert cli_json("submit again")["filed"] == [] and contents() == filed


def test_it_outlives_its_tasks_lists_and_episodes(change):
    publish()
    point = toy_plugins.point
    lists = {"standard_attacks": ("none", "uniform:eps=0.3"), "episodes": 12}
    change("point", lambda config: dataclasses.replace(point(config), **lists))
    filed = publish(agent="homing:gain=2", out="results/later")
    assert cli_json("submit leaderboards --dry-run")["present"] == len(filed) == 7 and statuses() == {"agrees"}


def test_it_outlives_a_revision_which_a_new_result_must_have():
    publish(agent=["homing", "homing:gain=2"])

    def earlier(stored):
        stored["revisions"]["agent"] -= stored["agent"] == "homing"

    edit(earlier)
    assert cli("submit leaderboards --dry-run").exit_code == 0
    assert statuses() == {"agrees", "unverified"} and statuses("--sample 4 --seed 0") == {"agrees"}
    assert "score it afresh" in cli("submit leaderboards --to another").stderr


def test_a_copy_that_lacks_a_later_key_or_rounds_differently_is_not_filed():
    publish()
    edit(lambda stored: stored["configs"]["agent"].pop("pause"))
    for path in Path("results").rglob("*.json"):
        (result,) = robustbench_rl.load_results(path)
        if result.returns:
            result.scored([value + 1e-3 * (-1) ** i for i, value in enumerate(result.returns)]).write(path)
    filed = contents()
    assert cli_json("submit results")["filed"] == [] and contents() == filed


def test_it_outlives_its_weights_and_says_how_to_train_them():
    publish(agent=[DRIFT, "homing"], track="noise")
    shutil.rmtree("home")
    assert cli("submit leaderboards --dry-run").exit_code == 0
    assert statuses("--sample 4 --seed 0") == {"agrees"}
    (reason,) = {each["reason"] for each in cli_json("verify leaderboards --jobs 1") if each["status"] != "agrees"}
    assert cli(reason.partition("robustbench-rl ")[2]).exit_code == 0 and statuses() == {"agrees"}


def test_other_weights_under_its_specs_neither_refuse_it_nor_contradict_it():
    publish(agent=DRIFT, track="noise")
    for path in Path("leaderboards").rglob("*.json"):
        (result,) = robustbench_rl.load_results(path)
        result = result.noting(weights=[result.provenance.weights[0].model_copy(update={"sha256": "0" * 64})])
        (result.scored([value + 5 for value in result.returns]) if result.returns else result).write(path)
    assert cli("submit leaderboards --dry-run").exit_code == 0 and statuses() == {"unverified"}
