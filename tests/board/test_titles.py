"""Entries' names for people, their cost, and which of them are variants."""

import csv
import io
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, refusal
from made_up import ENSEMBLE, HOSTILE, board_of, entry, result, standard, stored
from robustbench_rl.board import sources, sweeps
from robustbench_rl.board.boards import boards
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.titles import rounded

WEIGHTS = {"agent": "a", "defense": None, "sha256": "s", "seed": 0, "data": None, "command": "train"}


def scored(agent, defense, worst, attacks=3, **options):
    return entry(agent, *([value, value + 1] * 10 for value in (99, 99, worst)[:attacks]), defense=defense, **options)


def published(*groups):
    (board,) = boards((("", each) for group in groups for each in group), published=True)
    return board


def titles(found):
    return [each.entry.title for each in found.ranked]


FAMILY = [
    *scored("cql", "none", 10),
    *scored("cql", "dmbp", 20),
    *scored("cql", "dmbp:history=1,k=3", 90),
    *scored("cql", "dmbp:k=3,unroll=1", 80),
    *scored("cql:preset=compact", "dmbp", 70),
    *scored("iql", "smoothing+dmbp:k=3", 30),
]


def test_a_published_method_is_on_the_board_once_and_not_at_its_best_score():
    board = published(FAMILY)
    assert titles(standard(board)) == ["IQL + Smoothing + DMBP", "CQL + DMBP", "CQL, undefended"]
    assert [each.label for each in sweeps.robustness(board)[0].series if "(" in each.label] == []
    variants = ["CQL + DMBP (history=1, …)", "CQL + DMBP (unroll=1, …)", "CQL (compact) + DMBP"]
    assert titles(standard(board.with_variants))[:3] == variants
    assert {each.entry.title for each in standard(board).variants} == {*variants}


def test_a_variant_stands_in_where_the_default_has_no_score():
    board = published(scored("cql", "dmbp", 0, attacks=2), scored("cql", "dmbp:k=3", 50))
    assert titles(standard(board)) == ["CQL + DMBP (k=3)"]


def test_a_later_revision_takes_an_earlier_ones_place():
    later = {"revisions": {"task": 1, "agent": 1, "defense": [2], "attack": 1}}
    board = published(scored("cql", "dmbp", 90), scored("cql", "dmbp", 40, **later))
    assert [each.score.mean for each in standard(board).ranked] == [40.5]


def test_a_users_own_settings_are_all_shown_with_all_their_keys():
    assert titles(standard(board_of(FAMILY)))[:2] == ["CQL + DMBP (history=1, k=3)", "CQL + DMBP (k=3, unroll=1)"]
    (board,) = sources.read([stored(scored("cql", "dmbp:k=1", 50))], stored(FAMILY, "public")).boards
    assert titles(standard(board))[0] == "CQL + DMBP (k=1) (yours)"


def test_a_title_comes_from_the_result_where_the_plugin_is_absent_and_else_is_the_name():
    used = {"kind": "defense", "name": "shield", "package": "p", "version": None, "source": None}
    board = board_of(
        scored("a", "shield", 50, provenance={"plugins": [used | {"title": "Big Shield"}]}),
        scored("b", "shield", 40, provenance={"plugins": [used]}),
        scored(HOSTILE, "-2+3", 30),
    )
    assert titles(standard(board)) == ["a + Big Shield", "b + shield", f"{HOSTILE} + -2+3"]


def test_a_label_that_reads_like_a_title_is_told_from_it():
    board = board_of(scored("ppo", "none", 50), scored("mine", "none", 40, labels={"agent": "PPO"}))
    assert titles(standard(board)) == ["PPO, undefended (ppo + none)", "PPO, undefended (labelled)"]


def test_a_cost_counts_the_teachers_of_teachers():
    budget = {"env_steps": 0, "teacher_steps": 400, "teacher_env_steps": 10**6, "teacher_teacher_steps": 1_600}
    runs = entry("a", [1, 2], provenance={"weights": [WEIGHTS | {"steps": 0, "budget": budget}]})
    assert board_of(runs).entries[0].budget == "2k updates, 1M env steps"


def test_a_long_budget_is_rounded_for_reading_and_whole_in_a_spreadsheet():
    attack = f"pgd:eps={4 / 255}"
    assert rounded(f"{attack},steps=10") == "pgd:eps=0.0157,steps=10" and rounded("a:eps=0.00625") == "a:eps=0.00625"
    stored([result("a", attack, [1, 2], provenance={"attacker": ENSEMBLE})])
    for asked in ({}, {"attack": "pgd"}, {"view": "failures"}):
        assert "pgd:eps=0.0157 " in (text := robustbench_rl.report(**asked).replace("\n", " ")) and attack not in text
    assert attack in robustbench_rl.report(format="csv")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ["smoothing+dmbp:k=3", "dmbp", "none"]),
        ("--variants", ["dmbp:history=1,k=3", "dmbp:k=3,unroll=1", "dmbp", "smoothing+dmbp:k=3", "dmbp", "none"]),
        ("--entry 'cql  +  DMBP' --entry 'cql + dmbp:k=3,unroll=1'", ["dmbp:k=3,unroll=1", "dmbp"]),
    ],
)
def test_report_chooses_entries(flags, expected, monkeypatch):
    monkeypatch.setattr(sources, "published", lambda: Path("public"))
    stored(FAMILY, "public")
    rows = csv.DictReader(io.StringIO(cli(f"report --track standard --format csv {flags}").stdout))
    assert [row["defense"] for row in rows if row["attack"] == "track score"] == expected
    assert "Did you mean 'cql + dmbp'" in refusal("report --entry 'CQL + DMPB'")


def test_a_flag_names_its_cell_and_a_baseline_above_every_entry_is_the_one_in_bold():
    runs = [*scored("a", "none", 5, attacks=2), result("a", "pgd:eps=0.1", [5, 6] * 10, flags=["changed-nothing"])]
    found = ranking(board_of(runs, entry("random", [50, 51] * 10, provenance={"blind": True})), "standard")
    assert [(each.entry.title, each.best) for each in found.usual] == [
        ("Random actions", True),
        ("a, undefended", False),
    ]
    assert found.ranked[0].where("changed-nothing") == " under pgd:eps=0.1" and not found.contenders
