"""The table of the papers on robust PPO."""

import csv
import io

import pytest

from helpers import ROOT, run
from made_up import board_of, result
from robustbench_rl.board import formats, papers

HOPPER = {"task": "hopper", "provenance": {"references": {"low": -20, "high": 3180, "source": "made up"}}}
SA_RL = "sa-rl:eps=0.075,units=policy-std"


def scored(agent, attack, returns, **options):
    threat = {"threat": result(agent, attack.partition(",")[0]).threat}
    return [result(agent, "none", returns * 10, **HOPPER | options).model_copy(update={"attack": attack} | threat)]


def table(board):
    return papers.table(board, papers.comparison(board))


def shown(board):
    header = [name.partition(":")[0] for name in table(board).header]
    return [dict(zip(header, map(str, row), strict=True)) for row in table(board).rows]


def test_ours_are_returns_beside_the_authors_and_never_mix_with_them():
    board = board_of(scored("ppo", "none", [2900, 3100]), scored("ppo", SA_RL, [500, 500]))
    ours, theirs = shown(board)
    low, high = board.example.ci95
    assert ours["Source"] == "ours (1 seed, 20 episodes)"
    assert (ours["Clean"], ours["sa-rl"][:5]) == (f"3000 [{low:.0f}, {high:.0f}]", "500 [")
    assert (theirs["Source"], theirs["Clean"], theirs["sa-rl"]) == ("ATLA's repository", "3167", "636")

    records = list(csv.DictReader(io.StringIO(formats.write([table(board)], "csv"))))
    assert [float(each["value"]) for each in records if each["value"]] == pytest.approx([3000, 500])
    assert [
        float(each["reported"]) for each in records if each["source"] != "ours" and each["attack"] in ("none", SA_RL)
    ] == [3167, 636]


def test_a_row_is_over_the_seeds_that_were_attacked_and_says_so():
    seeds = scored("ppo", "none", [3000, 3000]), scored("ppo", "none", [1000, 1000], training_seed=1)
    assert shown(board_of(*seeds))[0]["Clean"].startswith("2000 ")
    board = board_of(*seeds, scored("ppo", SA_RL, [500, 500]))
    assert shown(board)[0]["Clean"].startswith("3000 [") and table(board).doubts == {"seeds-left-out"}


def test_another_method_joins_once_it_is_attacked_and_borrows_no_figures():
    changed = {"defense": "sa-ppo:kappa=1"}
    clean = scored("ppo", "none", [9, 9], **changed)
    assert not papers.comparison(board_of(clean))
    assert [row["Source"][:4] for row in shown(board_of(clean, scored("ppo", SA_RL, [5, 5], **changed)))] == ["ours"]


def test_the_suite_fills_exactly_the_tables_columns():
    cells = run(suite=ROOT / "leaderboards/suites/robust-ppo.toml", dry_run=True)
    wanted = {(task, attack) for task in papers.PPO_SIZES for attack in papers.ppo_attacks(task)}
    assert {(cell["task"], cell["attack"]) for cell in cells} == wanted
