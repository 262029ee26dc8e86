import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from made_up import entry
from robustbench_rl.board import overview
from robustbench_rl.board.boards import boards

SCALED = {"references": {"low": 0, "high": 100, "source": "made up"}}


def scored(task, agent, defense, worst, clean=100, provenance=SCALED, episodes=20):
    runs = ([value] * episodes for value in (clean, worst, worst))
    return entry(agent, *runs, task=task, defense=defense, provenance=provenance)


def compared(*groups, own=()):
    sourced = [("", r) for group in groups for r in group] + [("yours", r) for group in own for r in group]
    return overview.rivalries(boards(sourced), "standard")


def means(rivalry):
    return {each.defense: pytest.approx(each.mean) for each in rivalry.defenses}


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=12))
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    expected = stats.trim_mean(np.repeat(values, 4), 0.25)  # so that the quartiles fall between values
    assert overview.interquartile_mean(np.array(values)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("count", [5, 8, 16])
def test_the_interval_covers_the_true_value_and_repeats(count):
    samples = np.random.default_rng(count).normal(size=(300, count))
    intervals = [overview.bootstrap_interval(each) for each in samples]
    assert 0.9 <= np.mean([low < 0 < high for low, high in intervals]) <= 0.99
    assert overview.bootstrap_interval(samples[0]) == intervals[0]


def test_defenses_are_compared_only_on_the_tasks_and_agents_that_they_share():
    (rivalry,) = compared(
        *(scored(task, "a", "none", 10) for task in "pqr"),
        *(scored(task, "a", "shield", 30) for task in "pq"),
        scored("p", "strong", "shield", 90),
        scored("p", "b", "none", 20),
        scored("p", "b", "shield", 50),
        scored("p", "a", "one-task", 99),
    )
    assert (rivalry.tasks, rivalry.agents, means(rivalry)) == (["p", "q"], ["a", "b"], {"shield": 35, "none": 12.5})
    assert [(each.wins, each.interval) for each in rivalry.defenses] == [(2, None), (0, None)]
    assert "2 tasks are too few for an interval" in overview.table(rivalry).notes[0]


def test_a_tie_or_a_score_under_the_blind_baseline_is_no_win():
    runs = [
        scored(task, "a", d, worst) for task in "pqr" for d, worst in (("none", 10), ("x", 12 if task == "p" else 60))
    ]
    blind = entry("random", [70] * 20, task="q", provenance=SCALED | {"blind": True})
    (rivalry,) = compared(*runs, blind)
    assert [(each.defense, each.wins) for each in rivalry.defenses] == [("x", 1), ("none", 0)]


def test_a_defense_on_fewer_tasks_does_not_narrow_the_others_comparison():
    wide, narrow = compared(
        *(scored(task, "a", defense, 10) for task in "pqrst" for defense in ("none", "x", "x:k=2")[: 2 + (task < "r")]),
        own=[scored(task, "a", "mine", 40) for task in "pq"],
    )
    assert (len(wide.tasks), {*means(wide)}, wide.defenses[0].interval) == (5, {"none", "x"}, pytest.approx((10, 10)))
    assert (narrow.tasks, narrow.defenses[0].defense) == (["p", "q"], "mine (yours)")


def test_raw_returns_are_put_on_one_scale_that_own_results_do_not_move():
    def task(name, best, low):
        about = {"clean": best, "provenance": {"min_return": low}}
        return [scored(name, "a", d, low + share * (best - low), **about) for d, share in (("none", 0.1), ("x", 0.5))]

    own = [scored("p", "b", "none", 5, 9, {"min_return": 0})]
    unknown = [scored("r", "a", defense, 1, provenance={}) for defense in ("none", "x")]
    (rivalry,) = compared(*task("p", 1, 0), *task("q", 2_000, -500), *unknown, own=own)
    assert (rivalry.tasks, means(rivalry)) == (["p", "q"], {"x": 50, "none": 10})


def test_short_runs_are_left_out_and_an_entry_that_fails_the_baselines_counts_with_its_flag():
    bare = [scored(task, "a", "none", 10) for task in "pq"]
    assert not compared(*bare, *(scored(task, "a", "x", 90, episodes=3) for task in "pq"))
    blind = entry("random", [50] * 20, task="p", provenance=SCALED | {"blind": True})
    (rivalry,) = compared(*bare, blind, scored("p", "a", "x", 0, clean=5), scored("q", "a", "x", 60))
    assert means(rivalry)["x"] == 30 and "does-not-beat-baselines" in overview.table(rivalry).records[0]["flags"]
