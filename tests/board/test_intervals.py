import csv
import io
import tomllib
from itertools import product

import numpy as np
import pytest
from scipy import stats

import robustbench_rl
from helpers import ROOT, score, task_of
from made_up import certificate, entry, result, stored
from robustbench_rl.board import certified, curves, tables
from robustbench_rl.board.boards import boards
from robustbench_rl.printing.certificate_table import certificate_tables
from robustbench_rl.printing.table import brief
from robustbench_rl.store.limits import limits

ONE_WIN = [1] + [0] * 9
BOUNDED = [
    {"provenance": {"min_return": 0, "max_return": 1}},
    {"task": "pong"},
    {"task": "gym:min_return=0", "configs": {"task": {"min_return": 0.0, "max_return": None}}},
]


def board_of(results):
    (board,) = boards(("", each) for each in results)
    return board


@pytest.mark.parametrize("known", BOUNDED)
def test_no_interval_passes_the_tasks_bounds(known):
    runs = entry("a", *[ONE_WIN] * 3, **known)
    assert runs[0].ci95 == pytest.approx((-0.126, 0.326), abs=1e-3)
    assert brief(runs[0]) == "0.10 [0.00, 0.33]"
    proved = certificate("a", ONE_WIN, **known)
    assert "0.10 [0.00, 0.33]" in str(list(certificate_tables([proved]))[1])

    stored(runs)
    for kind, shown in {"table": "0.10 [0.00, 0.33]", "latex": "$[0.00, 0.33]$"}.items():
        assert shown in robustbench_rl.report(format=kind)
    rows = csv.DictReader(io.StringIO(robustbench_rl.report(format="csv")))
    assert {float(row["low"]) for row in rows if row["low"]} == {0}

    board = board_of([*runs, proved])
    figure = curves.robustness(board)[0]
    points = [*figure.series[0].points, *certified.figures(board)[0].series[0].marks]
    assert [point.ends for point in points] == [pytest.approx((0, 0.326), abs=1e-3)] * 3
    assert str(tables.curve(figure, 2).rows[0][1]).startswith("0.10 [0.00, 0.33]")


def test_bounds_are_on_the_boards_scale_and_hold_over_seeds():
    about = {"min_return": 0, "max_return": 4, "references": {"low": 0, "high": 4, "source": "goals"}}
    seeds = [result("a", "none", [goals] * 2, training_seed=goals, provenance=about) for goals in (3, 4)]
    assert board_of(seeds).entries[0].cell("none").estimate.interval == (0, 100)


def test_a_new_result_records_its_bounds_and_older_files_get_the_tasks_own():
    assert limits(score(agent="threshold")) == (0, 1)
    older = tomllib.loads((ROOT / "robustbench_rl/store/unrecorded_bounds.toml").read_text())
    for name in (name for name in older if not name.startswith("kitchen")):  # that needs another MuJoCo
        assert limits(result("a", "none", task=name)) == (task_of(name).min_return, task_of(name).max_return)


def crossed(returns):
    """An entry from the returns of each pair of an agent's seed and a filter's."""

    def used(name, seed):
        card = {"agent": name, "defense": None, "sha256": f"{name}{seed}", "seed": seed}
        return card | {"steps": 1, "budget": {}, "data": None, "command": "train"}

    return board_of(
        result("a", "none", [*each], defense=f"f:seed={f}", training_seed=a, provenance={"weights": weights})
        for (a, f), each in returns.items()
        if (weights := [used("a", a), used("f", f)])
    )


@pytest.mark.parametrize(
    ("pairs", "shown"),
    [
        ([*product(range(2), range(3))], "2 (shared)"),
        ([(0, 0), (0, 1), (0, 2)], "1 (shared)"),
        ([(0, 0), (0, 1), (1, 2), (1, 3)], "2 (shared)"),
        ([(0, 0), (1, 1), (2, 2)], "3"),
    ],
)
def test_seeds_count_only_as_far_as_they_are_independent(pairs, shown):
    table = tables.leaderboard(crossed({pair: [1, 2] for pair in pairs}))
    assert table.rows[0][table.header.index("Seeds")].text == shown
    assert table.records[0]["training_seeds"] == int(shown[0])


def test_more_filters_do_not_narrow_the_interval_over_agents_or_episodes():
    two = crossed({(a, f): [10 * a] * 2 for a, f in product(range(2), range(3))}).entries[0].cell("none")
    assert two.estimate.interval == pytest.approx(stats.ttest_1samp([0, 10], 0).confidence_interval())
    one = crossed({(0, f): [1, 5, 9] for f in range(3)}).entries[0].cell("none")
    assert one.estimate.interval == pytest.approx(stats.ttest_1samp([1, 5, 9], 0).confidence_interval())


@pytest.mark.parametrize("stds", [(10, 1), (1, 10), (5, 5)])
def test_crossed_intervals_cover_the_true_mean(stds):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        agents, filters, episodes = rng.normal(0, stds[0], 3), rng.normal(0, stds[1], 3), rng.normal(size=4)
        returns = {(a, f): agents[a] + filters[f] + episodes + rng.normal() for a, f in product(range(3), repeat=2)}
        low, high = crossed(returns).entries[0].cell("none").estimate.interval
        covered += low <= 0 <= high
    assert covered >= 92
