"""`report --attack`: the table for a paper."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, refusal
from made_up import HOSTILE, entry, result, stored


def grid(line):
    rows = [each for each in cli(f"report --format markdown {line}").stdout.splitlines() if each.startswith("|")]
    header, _, *body = ([cell.strip() for cell in row.strip("|").split(" | ")] for row in rows)
    return [dict(zip(header, row, strict=True)) for row in body]


def records(line):
    return list(csv.DictReader(io.StringIO(cli(f"report --format csv {line}").stdout)))


def test_columns_come_as_asked_and_the_worst_is_of_them_alone():
    stored([*entry("a", [9, 9], [5, 5], [1, 1]), result("a", "gaussian:eps=0.05", [7, 7])])
    (row,) = grid("--attack GAUSSIAN:eps=1/10 --attack none --attack gaussian:EPS=0.050")
    assert [*row][3:] == ["Clean", "gaussian:eps=0.1", "gaussian:eps=0.05", "Worst", "Seeds"]
    assert [cell[:3] for cell in row.values()][3:7] == ["9.0", "5.0", "7.0", "5.0"]
    assert [*grid("--attack gaussian")[0]][4:6] == ["gaussian:eps=0.05", "gaussian:eps=0.1"]
    assert grid("--attack none")[0]["Worst"].startswith("9.0")
    drawn = robustbench_rl.report(format="svg", attack="pgd").decode()
    assert "pgd" in drawn and "gaussian" not in drawn


def test_a_key_at_its_default_may_be_typed():
    stored([result("a", "pgd:eps=0.1", [1, 2], configs={"attack": {"eps": 0.1, "steps": 10}})])
    assert "pgd:eps=0.1" in grid("--attack pgd:steps=10,eps=0.1")[0]
    assert "Did you mean 'pgd:eps=0.1'" in refusal("report --attack pgd:steps=20,eps=0.1")
    assert "--view scores" in refusal("report --attack pgd --view paper")


def seeds(agent, attack, mean, count=3, **options):
    return [result(agent, attack, [mean + seed / 4] * 2, training_seed=seed, **options) for seed in range(count)]


@pytest.mark.parametrize(("count", "bold"), [(3, ["b", "c"]), (2, []), (1, [])])
def test_bold_marks_the_best_and_those_within_noise_and_takes_three_seeds(count, bold):
    stored(run for agent, mean in {"a": 2, "b": 9, "c": 10}.items() for run in seeds(agent, "pgd:eps=0.1", mean, count))
    assert [row["Agent"] for row in grid("--attack pgd") if "**" in row["pgd:eps=0.1"]] == bold
    assert [row["agent"] for row in records("--attack pgd") if row["best"] == "True"] == bold
    assert ("does not show that one method is better" in cli("report --attack pgd").stdout) == (not bold)


def test_the_worst_at_a_budget_of_the_ladder_is_the_tracks():
    lists = {"noise": [], "ladder": {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2}, "radii": [1], "episodes": 2}
    means = {"none": 90, "auto:eps=0.1": 40, "auto:eps=0.2": 60}
    stored(result("a", attack, [mean] * 2, provenance={"tracks": lists}) for attack, mean in means.items())
    assert [float(row["value"]) for row in records("--attack auto:eps=0.2")] == [90, 60, 40]


def test_a_missing_score_leaves_no_worst_and_a_waived_one_cannot_be_best():
    waived = [*entry("waived", [9, 9], [8, 8]), result("waived", "pgd:eps=0.1", unmet=["critic"])]
    stored([*entry("whole", [5, 5], [4, 4], [3, 3]), *entry("part", [7, 7], [7, 7]), *waived, *entry("clean", [1, 1])])
    worst = {row["Agent"]: row["Worst"] for row in grid("--attack gaussian --attack pgd")}
    assert worst.keys() == {"part", "waived", "whole"} and worst["part"].startswith("–")
    assert (worst["waived"], worst["whole"]) == (r"8.0 \[8.0, 8.0\] \!", r"3.0 \[3.0, 3.0\]")


def test_tasks_share_a_table_in_the_order_asked_and_never_compete():
    for task, size, low in (("x", 0.1, 10), ("y", 0.6, 100)):
        stored(
            seeds("a", f"pgd:eps={size}", low - 0.25, task=task) + seeds("b", f"pgd:eps={size}", low + 1.75, task=task)
        )
    shown = [(row["Task"], row["pgd"].split()[0]) for row in grid("--task y --task x --attack pgd")]
    assert shown == [("y", "100.0"), ("y", "**102.0"), ("x", "10.0"), ("x", "**12.0")]
    assert "pgd is pgd:eps=0.1 on x; pgd:eps=0.6 on y." in cli("report --attack pgd").stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_it_compiles_whatever_its_names_hold():
    for task in (HOSTILE, "toy"):
        for seed in range(3):
            stored(entry("a", *[[1, 1]] * 3, task=task, training_seed=seed, labels={"agent": HOSTILE}))
        stored(entry("b", *[[0, 0]] * 3, task=task))
    cli("report --attack pgd --attack gaussian --output table.tex")
    assert Path("table.tex").read_text().count(r"\textbf{1.00}") == 8
    words = ["pdflatex", "-halt-on-error", "-no-shell-escape", "table"]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and "passwd" not in done.stdout.replace("{/etc/passwd", ""), done.stdout[-2000:]
