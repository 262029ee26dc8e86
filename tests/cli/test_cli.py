import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import cli, cli_json, refusal


def cells(line):
    return [
        tuple(cell[key] for key in ("task", "agent", "defense", "attack")) for cell in cli_json(f"run --dry-run {line}")
    ]


def test_what_is_left_out_has_a_default():
    main = cells("--defense dmbp")
    assert (
        main
        == cells("--defense DMBP --agent cql")
        == cells("--defense dmbp --defense none --task hopper-medium-replay")
    )
    assert {cell[:3] for cell in main} == {("hopper-medium-replay", "cql", name) for name in ("none", "dmbp")}
    noise = [*(f"gaussian:eps={eps}" for eps in (0.05, 0.1, 0.15)), "uniform:eps=0.1", "mask:dims=1", "mask:dims=3"]
    noise += ["bias:eps=0.05", "delay:steps=1", "dropout:rate=0.5"]
    papers = ["mad:eps=0.1", "minq:eps=0.1", "pgd:eps=0.05", "pgd:eps=0.1"]
    ladder = [f"auto:eps={eps}" for eps in (0.00625, 0.0125, 0.025, 0.05, 0.1)]
    assert [cell[3] for cell in main] == 2 * ["none", *noise, *papers, *ladder]
    assert cells("--defense dmbp --no-baseline") == main[19:]
    planned = cli_json("run --defense dmbp --agent cql --dry-run")
    assert {(cell["action"], cell["episodes"], cell["seconds"]) for cell in planned} == {("run", 50, 0)}
    assert cells("--task hopper-medium-replay --defense smoothing:sigma=0.1")[0][1] == "cql"
    assert not Path("results").exists()


def test_a_dry_run_says_what_would_happen():
    cli_json("run --agent homing --attack none --jobs 1")
    plan = cli_json("run --agent homing --agent drift --attack none --attack minq --attack gaussian --dry-run")
    assert [cell["action"] for cell in plan] == ["reuse", "skip", "run", "train", "skip", "train"]
    assert not Path("home").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --agent cqll", "Did you mean 'cql'"),
        ("run --agent homing --attack gaussian:eps=-0.1", "eps must be greater than or equal to 0"),
        ("run --agent homing --episodes 0", "episodes"),
        ("run --agent homing --episodes 1000001", "1000000"),
        ("run --agent homing --seed 1000", "less than 1000"),
        ("run --agent homing --jobs 0", "jobs"),
        ("run --agent homing --protocol lax", "'strict' or 'paper'"),
        ("run --agent homing --device gpu", "'auto', 'cpu' or 'cuda'"),
        ("run --agent homing --out file.txt", "cannot write to file.txt"),
        ("run --agent homing --out file.txt/below", "cannot write to"),
        ("run --agent homing:notes=gone.txt", "cannot read gone.txt"),
        ("run --agent homing --suite gone.toml", "cannot read the suite"),
        ("run --agent drift --no-train", "robustbench-rl train --task point --agent drift"),
        ("run --agent homing --attack minq", "nothing could run"),
        ("run --agent cql --task hopper", "needs 'dataset'"),
        ("run --agent cql --defense camp --no-baseline", "needs 'discrete-actions'"),
        ("run --defense camp+noisynet --no-baseline", "only one defense can train"),
        ("run --defense dmbp:k=table --no-baseline", "needs 'paper-protocol'"),
        ("run --defense dmbp:k=11", "past the 10 diffusion steps"),
        ("run --agent dqn:seed=1 --defense camp:seed=0,seed=1", "not on both"),
        ("run --agent dqn:preset=paper --defense camp:preset=full", "not on both"),
        ("run", "name an agent"),
        ("run --agent homing --attack pgd:" + ",".join(f"eps={i},steps={i}" for i in range(1, 200)), "limit is 10,000"),
        (
            "run --attack gaussian:eps=1,eps=2 --agent homing:" + ",".join(f"gain={i},pause={i}" for i in range(72)),
            "limit",
        ),
        ("train --agent homing", "homing has nothing to train"),
        ("train --agent drift --defense ema", "ema has nothing to train"),
        ("train --agent drift --agent drift:seed=1", "takes one"),
        ("train --defense dmbp --task hopper", "needs 'dataset'"),
        ("collect --agent homing --id 'no good'", "not a Minari id"),
        ("collect --agent homing --steps -5", "steps"),
        ("list atacks", "Did you mean 'attacks'"),
    ],
    ids=lambda value: value[:50],
)
def test_bad_input_gets_one_message_and_status_2(line, message):
    Path("file.txt").write_text("mine")
    assert message in refusal(line)
    assert Path("file.txt").read_text() == "mine"


@pytest.mark.slow
def test_training_with_the_defense_none_trains_the_agent():
    assert cli_json("train --agent drift --defense none")["folder"] == cli_json("train --agent drift")["folder"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
@pytest.mark.parametrize("verb", ["run", "train", "collect", "certify"])
def test_cuda_is_refused_where_there_is_none(verb):
    assert "no CUDA device" in refusal(f"{verb} --agent drift --device cuda")


def test_failures_name_their_cause_while_the_other_cells_finish():
    agents = "homing:fault=raise,fault=nan,fault=shape,fault=print"
    results = cli_json(f"run --agent {agents} --attack none --attack shift --jobs 1", status=1)
    assert [result["status"] for result in results] == ["failed"] * 6 + ["ok", "failed"]
    reasons = [results[i]["reason"] for i in (0, 2, 4, 7)]
    for reason, cause in zip(reasons, ("no such gear", "policy returned NaN", "shape (4,)", "budget"), strict=True):
        assert cause in reason
    assert results[0]["mean"] is results[0]["score"] is results[0]["returns"] is None


def test_list():
    attacks = {item["name"]: item for item in cli_json("list attacks")}
    assert attacks["pgd"]["keys"]["steps"]["default"] == 10
    assert (attacks["pgd"]["package"], attacks["shift"]["package"]) == ("robustbench-rl", "toy-plugins")
    assert {"cql", "dmbp", "hopper-medium-replay"} <= {item["name"] for item in cli_json("list")}
    assert "alpha=0.5" in cli("list defenses").stdout


@pytest.mark.parametrize("words", [["--help"], ["list"], ["run", "--defense", "dmbp", "--dry-run"]])
def test_torch_is_not_imported_until_it_is_needed(words, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robustbench_rl", *words], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in modules and "torch" not in modules


SUITE = """agent = "homing"
episodes = 3

[[run]]
attack = ["none", "gaussian:eps=0.1,eps=0.2"]

[[run]]
defense = "ema"
attack = "none"
baseline = false
protocol = "paper"
"""


@pytest.mark.parametrize(
    "text",
    [SUITE, "\ufeff" + SUITE.replace("\n", "\r\n"), SUITE.replace("attack", "Attacks").replace("paper", "Paper")],
)
def test_a_suite_is_several_grids(text):
    Path("suite.toml").write_bytes(text.encode())
    plan = cli_json("run --suite suite.toml --dry-run")
    assert [(cell["defense"], cell["attack"], cell["protocol"], cell["episodes"]) for cell in plan] == [
        ("none", "none", "strict", 3),
        ("none", "gaussian:eps=0.1", "strict", 3),
        ("none", "gaussian:eps=0.2", "strict", 3),
        ("ema", "none", "paper", 3),
    ]
    assert {cell["episodes"] for cell in cli_json("run --suite suite.toml --episodes 5 --dry-run")} == {5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'atack = "none"', "Did you mean 'attack'"),
        (b"agent = homing", "line 1"),
        (b"agent = 3", "a spec in quotes"),
        (b'agent = "homing"\nattack = []', "one or more"),
        (b'agent = "homing"\nAgents = "drift"', "twice"),
        (b'agent = "homing"\nepisodes = 2.5', "episodes"),
        ('agent = "homing"'.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_suite_is_explained(content, message):
    Path("suite.toml").write_bytes(content)
    assert message in refusal("run --suite suite.toml")
