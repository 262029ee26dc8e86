import numpy as np
import pytest
from scipy import stats

from made_up import board_of, certificate, result
from robustbench_rl.board import certified, ranking_tables
from robustbench_rl.board.bracket import bracket
from robustbench_rl.board.ranking import ranking

LISTS = {"noise": [], "ladder": {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2}, "radii": [0.5], "episodes": 20}
ABOUT = {"provenance": {"tracks": LISTS, "min_return": 0}}


def run(attack, mean, **options):
    return result("a", attack, [mean - 1, mean + 1] * 10, **ABOUT | options)


def test_the_gap_runs_from_the_certificate_up_to_the_best_attack_on_the_same_weights():
    attacks = [run("pgd:eps=0.2", 95), run("mine:eps=0.2", 90, flags=["budget-unspent"]), run("pgd:eps=1", 93)]
    others = [run("pgd:eps=0.2", 3, training_seed=1), run("gaussian:eps=0.1", 3)]
    board = board_of([certificate("a", [100] * 100, **ABOUT), *attacks, *others, run("pgd:eps=2", 20)])
    found = bracket(board, board.entries[0], certified.certificates(board)[0])

    def bound(radius):
        return 100 * stats.norm.cdf(stats.norm.ppf(1 - (np.log(40) / 200) ** 0.5) - radius / 0.5)

    rows = found.table().records
    best = [(0, "none", 100), *((size, "mine:eps=0.2", 90) for size in (0.2, 0.5, 1)), (2, "pgd:eps=2", 20)]
    assert [(row["size"], row["attack"], row["value"]) for row in rows] == best
    assert [row["gap"] for row in rows] == pytest.approx([value - bound(size) for size, _, value in best])
    assert "budget-unspent" in rows[1]["flags"]
    x, low, high = np.array(found.figure().gap).T
    assert low == pytest.approx(bound(x), abs=0.05) and (low <= bound(x)).all()
    assert [np.interp(at, x, high) for at in (0.19, 0.21, 1.99, 2.01)] == [100, 90, 90, 20]


def test_with_no_certificate_the_ladder_lies_above_the_tasks_lowest_return():
    board = board_of([run("none", 100), run("auto:eps=0.1", 60), run("auto:eps=0.2", 70), run("pgd:eps=0.3", 5)])
    found, (placing,) = bracket(board, board.entries[0], None), ranking(board, "adversary").placings
    assert [point.y for point in found.attacked] == [100, 60, 60] == [100, *(r.estimate.mean for r in placing.curve)]
    assert {low for _, low, _ in found.figure().gap} == {0} and "no certificate" in found.table().notes[0]


def test_with_no_floor_there_is_no_gap_to_shade():
    board = board_of([run("none", 100, provenance={}), run("pgd:eps=0.3", 5, provenance={})])
    found = bracket(board, board.entries[0], None)
    assert not found.figure().gap and [row["gap"] for row in found.table().records] == [None, None]


def test_a_tracks_figure_keeps_flags_and_steps_down_between_certified_radii():
    board = board_of([certificate("a", [100] * 100, flags=["self-reported"], **ABOUT)])
    figure = ranking_tables.figure(ranking(board, "certified"))
    assert figure.bounds and figure.series[0].legend == "a, undefended ! (100 episodes)"
