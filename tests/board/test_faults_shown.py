"""Faults in `report`: their curves, their chains, and the rate of failure."""

import csv
import io

import pandas as pd

import robustbench_rl
from helpers import run
from made_up import board_of, result, stored
from robustbench_rl.board import sweeps


def test_a_fault_is_drawn_against_its_own_key_with_the_clean_score_at_its_harmless_value():
    attacks = ["none", "action-gain:gain=0.5,gain=1.5", "bias:eps=-0.2,eps=0.1", "stuck:after=5", "delay:steps=1"]
    results = run(agent="homing", episodes=2, attack=[*attacks, "bias:eps=0.1+delay:steps=1,steps=3"])
    drawn = {each.title: each.series[0].points for each in sweeps.robustness(board_of(results))}
    assert {title: [point.x for point in points] for title, points in drawn.items()} == {
        "action-gain": [0.5, 1, 1.5],
        "bias": [-0.2, 0, 0.1],
        "stuck": [5, 20],
        "delay": [0, 1],
        "bias:eps=0.1+delay, by delay steps": [1, 3],
    }
    assert drawn["action-gain"][1].y == drawn["stuck"][1].y == results[0].score
    assert "bias:eps=0.1+delay:steps=3" in robustbench_rl.report(attack="bias+delay:steps=3")


def test_the_rate_of_failure_is_shown_and_is_never_zero_for_want_of_a_record():
    endings = {"lengths": [10, 20, 30, 100], "terminated": [True, True, True, False]}
    results = [result("a", "none", [1] * 4), result("a", "pgd:eps=0.1", [1] * 4).updated(**endings)]
    folder = stored(results)
    text = robustbench_rl.report(folder, view="failures")
    assert "– [1]     75% (40)" in text and "[1] this result is from before" in text
    rows = csv.DictReader(io.StringIO(robustbench_rl.report(folder, format="csv")))
    assert {row["attack"]: row["ended_early"] for row in rows} == {"none": "", "pgd:eps=0.1": "0.75"}
    old, new = robustbench_rl.to_frame(results).ended_early
    assert pd.isna(old) and new == 0.75
