import csv
import io
from itertools import product

import numpy as np
import pytest
from scipy import stats

import robustbench_rl
from helpers import cli, score
from made_up import certificate, entry, result, standard, stored
from robustbench_rl.board import certified, ranking_tables, sweeps, tables
from robustbench_rl.board.boards import boards
from robustbench_rl.estimates import NO_KNOWN_FAILURE
from robustbench_rl.printing.certificate_table import certificate_tables
from robustbench_rl.printing.table import brief
from robustbench_rl.store.limits import limits

ONE_WIN = [1] + [0] * 9
BOUNDED = {"provenance": {"min_return": 0, "max_return": 1}}


def board_of(results):
    (board,) = boards(("", each) for each in results)
    return board


def test_every_place_shows_one_interval_and_it_keeps_within_the_bounds():
    runs, proved = entry("a", *[ONE_WIN] * 3, **BOUNDED), certificate("a", ONE_WIN, max_return=1, **BOUNDED)
    high = 0.1 + np.hypot(stats.t.ppf(0.975, 9) * stats.sem(ONE_WIN), 0.9 * stats.beta.ppf(0.95, 1, 10))
    shown, expected = f"0.10 [0.00, {high:.2f}]", pytest.approx((0, high))
    assert runs[0].ci95 == expected and brief(runs[0]) == shown
    assert shown in str(list(certificate_tables([proved]))[1])
    assert [*robustbench_rl.to_frame(runs).loc[0, ["mean_low", "mean_high"]]] == expected

    stored(runs)
    for asked in ({}, {"track": "standard"}, {"attack": "pgd"}):
        assert shown in robustbench_rl.report(**asked) and NO_KNOWN_FAILURE not in robustbench_rl.report(**asked)
        assert f"$[0.00, {high:.2f}]$" in robustbench_rl.report(format="latex", **asked)
        rows = [*csv.DictReader(io.StringIO(robustbench_rl.report(format="csv", **asked)))]
        assert [(float(row["low"]), float(row["high"])) for row in rows] == [expected] * len(rows)

    board = board_of([*runs, proved])
    figure = sweeps.robustness(board)[0]
    points = [*figure.series[0].points, *certified.figure(board, certified.certificates(board)).series[0].marks]
    assert [point.ends for point in points] == [expected] * 3
    assert str(tables.curve(figure, 2).rows[0][1]).startswith(shown)


def test_every_table_says_where_intervals_cannot_allow_for_a_rare_failure():
    stored(entry("a", *[[1, 2]] * 3))
    for asked in ({}, {"track": "standard"}, {"attack": "pgd"}):
        assert NO_KNOWN_FAILURE in robustbench_rl.report(**asked)
    assert "no lowest return" in robustbench_rl.report(format="svg").decode()
    assert NO_KNOWN_FAILURE in robustbench_rl.load_results()._repr_html_()
    assert (
        NO_KNOWN_FAILURE in cli("run --task gym:id=Pendulum-v1,horizon=2 --agent random --attack none --jobs 1").stdout
    )


def test_seeds_that_agree_exactly_may_all_have_missed_a_failure():
    seeds = [result("a", "none", [1] * 50, training_seed=seed, **BOUNDED) for seed in range(3)]
    assert board_of(seeds).entries[0].cell("none").estimate.interval == pytest.approx(seeds[0].ci95)
    assert seeds[0].ci95[0] < 0.95


def test_bounds_are_on_the_boards_scale_and_hold_over_seeds():
    about = {"min_return": 0, "max_return": 4, "references": {"low": 0, "high": 4, "source": "goals"}}
    seeds = [result("a", "none", [goals] * 2, training_seed=goals, provenance=about) for goals in (3, 4)]
    assert board_of(seeds).entries[0].cell("none").estimate.interval == (0, 100)


def test_a_new_result_records_its_bounds():
    assert limits(score(agent="threshold")) == (0, 1)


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
    table = ranking_tables.table(standard(crossed({pair: [1, 2] for pair in pairs})))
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
