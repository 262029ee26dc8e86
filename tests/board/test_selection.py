"""`report --attack`: the table for a paper."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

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
    assert [*row] == ["Agent", "Defense", "Clean", "gaussian:eps=0.1", "gaussian:eps=0.05", "Worst", "Seeds"]
    assert [cell[:3] for cell in row.values()][2:6] == ["9.0", "5.0", "7.0", "5.0"]
    assert [*grid("--attack gaussian")[0]][3:5] == ["gaussian:eps=0.05", "gaussian:eps=0.1"]
    assert grid("--attack none")[0]["Worst"].startswith("9.0")
    drawn = robustbench_rl.report(format="svg", attack="pgd").decode()
    assert "pgd" in drawn and "gaussian" not in drawn


def test_a_key_at_its_default_may_be_typed():
    stored([result("a", "pgd:eps=0.1", [1, 2], configs={"attack": {"eps": 0.1, "steps": 10}})])
    assert "pgd:eps=0.1" in grid("--attack pgd:steps=10,eps=0.1")[0]
    assert "Did you mean 'pgd:eps=0.1'" in refusal("report --attack pgd:steps=20,eps=0.1")
    assert "--view scores" in refusal("report --attack pgd --view paper")


@pytest.mark.parametrize("seed", range(8))
def test_bold_needs_a_significant_lead_over_every_rival(seed):
    rng = np.random.default_rng(seed)
    samples = {name: rng.normal(mean, 1, 10) for name, mean in (("a", 0), ("b", 0.2), ("c", 1.1))}
    stored(result(name, "pgd:eps=0.1", [*values]) for name, values in samples.items())
    top = max(samples, key=lambda name: samples[name].mean())
    leads = all(stats.ttest_rel(samples[top], samples[name]).pvalue < 0.05 for name in samples if name != top)
    assert [row["Agent"] for row in grid("--attack pgd") if "**" in row["pgd:eps=0.1"]] == [top] * leads
    assert [row["agent"] for row in records("--attack pgd") if row["best"] == "True"] == [top] * leads


def test_a_missing_score_leaves_no_worst_and_a_waived_one_cannot_be_best():
    waived = [*entry("waived", [9, 9], [8, 8]), result("waived", "pgd:eps=0.1", unmet=["critic"])]
    stored([*entry("whole", [5, 5], [4, 4], [3, 3]), *entry("part", [7, 7], [7, 7]), *waived, *entry("clean", [1, 1])])
    worst = {row["Agent"]: row["Worst"] for row in grid("--attack gaussian --attack pgd")}
    assert worst.keys() == {"part", "waived", "whole"} and worst["part"].startswith("–")
    assert (worst["waived"], worst["whole"]) == ("8.0 ± 0.0 \\!", "3.0 ± 0.0")


def test_tasks_share_a_table_in_the_order_asked_and_never_compete():
    for task, size, low in (("x", 0.1, 10), ("y", 0.6, 100)):
        stored(result(a, f"pgd:eps={size}", [low + gain] * 2, task=task) for a, gain in (("a", 0), ("b", 1)))
    shown = [(row["Task"], row["pgd"].split()[0]) for row in grid("--task y --task x --attack pgd")]
    assert shown == [("y", "100.0"), ("y", "**101.0"), ("x", "10.0"), ("x", "**11.0")]
    assert "pgd is pgd:eps=0.1 on x; pgd:eps=0.6 on y." in cli("report --attack pgd").stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_it_compiles_whatever_its_names_hold():
    for task in (HOSTILE, "toy"):
        stored(entry("a", *[[1, 1]] * 3, task=task, labels={"agent": HOSTILE}) + entry("b", *[[0, 0]] * 3, task=task))
    cli("report --attack pgd --attack gaussian --output table.tex")
    assert Path("table.tex").read_text().count(r"\textbf{1.00}") == 8
    words = ["pdflatex", "-halt-on-error", "-no-shell-escape", "table"]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and "passwd" not in done.stdout.replace("{/etc/passwd", ""), done.stdout[-2000:]


def test_each_methods_best_preset_comes_first():
    agents = ["a", "a:preset=full", "a:preset=paper", "a2", "b:preset=full"]
    stored([result(agent, "none", [1, 2]) for agent in agents])
    assert [row["agent"] for row in records("--attack none")[::2]] == [agents[i] for i in (1, 2, 0, 3, 4)]
