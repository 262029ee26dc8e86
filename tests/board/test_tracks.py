"""The tracks' scores, on results whose right answers can be worked out by hand."""

import csv
import io
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

import robustbench_rl
from made_up import certificate, result, stored
from robustbench_rl.board.boards import boards
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.tracks import TRACKS

LADDER = {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2, "auto:eps=0.4": 0.4}
LISTS = {"noise": ["gaussian:eps=0.1", "gaussian:eps=0.2"], "ladder": LADDER, "radii": [0.25, 0.5], "episodes": 20}
ABOUT = {"tracks": LISTS, "min_return": 0}
WOBBLE = np.tile([-1.0, 1.0], 10)


def cell(agent, attack, mean, *, spread=WOBBLE, provenance=(), **options):
    returns = None if mean is None else [*(mean + spread)]
    return result(agent, attack, returns, provenance=ABOUT | dict(provenance), **options)


def climber(agent, *means, **options):
    return [cell(agent, attack, mean, **options) for attack, mean in zip(["none", *LADDER], means, strict=False)]


def placed(results, track="adversary", own=()):
    (board,) = boards([*(("", each) for each in results), *(("yours", each) for each in own)])
    return {each.entry.agent + each.entry.note: each for each in ranking(board, track).placings}


def curve(placing):
    return [rung.estimate and pytest.approx(rung.estimate.mean) for rung in placing.curve]


def test_a_rung_takes_the_lowest_score_at_or_below_its_budget():
    found = placed(climber("a", 100, 60, 80, 30) + climber("b", 50, 70, 40, 45))
    assert curve(found["a"]) == [60, 60, 30] and curve(found["b"]) == [50, 40, 40]
    assert [(each.rank, each.score.mean) for each in found.values()] == [(1, 50), (2, pytest.approx(130 / 3))]


def test_higher_rungs_may_be_missing_only_from_the_floor():
    found = placed(climber("fallen", 100, 40, 5) + climber("unfinished", 100, 40, 6))
    assert curve(found["fallen"]) == [40, 5, 5] and found["fallen"].rank == 1
    assert found["unfinished"].score is None and found["unfinished"].reason == "auto:eps=0.4: not run"


@pytest.mark.parametrize(
    ("attack", "mean", "options", "expected"),
    [
        ("mine:eps=0.2", 20, {}, [60, 20, 20]),
        ("mine:eps=0.15", 40, {}, [60, 40, 30]),
        ("mine:eps=0.2", 49, {"spread": 10 * np.repeat([-1.0, 1.0], 10)}, [60, 50, 30]),  # lower only by chance
        ("mine:eps=0.5", 2, {}, [60, 50, 30]),
        ("gaussian:eps=0.1", 2, {}, [60, 50, 30]),  # it has no bound
        ("mine:eps=0.2", 20, {"spread": WOBBLE[:4]}, [60, 50, 30]),
        ("mine:eps=0.2", 20, {"training_seed": 1}, [60, 50, 30]),
    ],
)
def test_another_attack_counts_where_it_is_within_the_threat_and_significantly_lower(attack, mean, options, expected):
    found = placed(climber("a", 100, 60, 50, 30), own=[cell("a", attack, mean, **options)])["a"]
    assert curve(found) == expected
    assert found.curve[1].credited == ("auto:eps=0.2" if expected[1] == 50 else attack)


def test_many_equal_rivals_seldom_lower_an_entry():
    rng, lowered = np.random.default_rng(0), 0
    for _ in range(40):
        own = [cell("a", attack, 50, spread=rng.normal(0, 5, 20)) for attack in LADDER]
        rivals = [cell("a", f"rival{i}:eps=0.1", 50, spread=rng.normal(0, 5, 20)) for i in range(12)]
        lowered += "rival" in placed([cell("a", "none", 100), *own, *rivals])["a"].curve[0].credited
    assert lowered <= 4


def test_the_interval_is_that_of_each_starts_mean():
    rng = np.random.default_rng(1)
    returns = 50 + rng.normal(0, 9, 20) + rng.normal(0, 3, (2, 20))
    cells = [cell("a", attack, 0, spread=each) for attack, each in zip(LISTS["noise"], returns, strict=True)]
    assert placed(cells, "noise")["a"].score.interval == pytest.approx(
        cell("a", "none", 0, spread=returns.mean(0)).ci95
    )


def test_cells_of_unequal_length_weigh_the_same():
    cells = [cell("a", "gaussian:eps=0.1", 10), cell("a", "gaussian:eps=0.2", 30, spread=np.zeros(60))]
    score = placed(cells, "noise")["a"].score
    assert score.mean == pytest.approx(20) and score.error == pytest.approx(stats.sem(WOBBLE) / 2, rel=0.03)


def test_a_seed_that_is_not_run_is_left_out_in_sight_and_one_that_failed_is_not():
    first, second = climber("a", 100, 60, 50, 40), climber("a", 100, 30, 20, 10, training_seed=1)
    both = placed(first + second)["a"]
    assert (both.seeds, [*both.score.values], both.flags) == (2, [50, 20], [])
    one = placed(first + second[:2])["a"]
    assert (one.seeds, one.score.mean, one.flags) == (1, 50, ["seeds-left-out"])
    failed = cell("a", "auto:eps=0.2", None, training_seed=1, status="failed")
    assert placed([*first, *second[:2], failed])["a"].score is None


def test_blind_agents_and_those_no_better_have_no_rank():
    blind = cell("brake", "none", 40, provenance={"blind": True})
    found = placed([blind, *climber("copy", 40.2, 40, 40, 40), *climber("driver", 90, 50, 20, 20)])
    assert {name: (each.rank, each.flags) for name, each in found.items()} == {
        "driver": (1, ["below-baseline"]),
        "copy": (None, ["does-not-beat-baselines"]),
        "brake": (None, []),
    }


def test_a_users_short_runs_and_baselines_alter_no_published_verdict():
    standard = ["none", "gaussian:eps=0.1", "pgd:eps=0.1"]
    published = [cell("a", attack, 50) for attack in standard]
    own = [cell("lucky", attack, 90, spread=WOBBLE[:4]) for attack in standard]
    own.append(cell("brake", "none", 70, spread=WOBBLE[:4], provenance={"blind": True}))
    found = placed(published, "standard", own)
    assert (found["a"].rank, found["a"].flags) == (1, [])
    assert (found["luckyyours"].rank, found["luckyyours"].flags) == (None, ["short-run"])


def test_the_certified_score_is_the_mean_bound_at_the_tasks_radii():
    sure = certificate("a", [1] * 200, provenance=ABOUT)
    chance = 1 - np.sqrt(np.log(2 / 0.05) / (2 * 200))  # the DKW band
    expected = fmean(stats.norm.cdf(stats.norm.ppf(chance) - radius / 0.5) for radius in LISTS["radii"])
    loose = certificate("b", [1] * 200, provenance=ABOUT).updated(confidence=0.6)
    found = placed([sure, loose], "certified")
    assert found["a"].score.mean == pytest.approx(expected) and found["a"].rank == 1
    assert found["b"].rank is None and "95%" in found["b"].reason


@pytest.mark.parametrize("track", TRACKS)
def test_every_tracks_spreadsheet_has_a_row_for_the_score(track):
    others = [cell("a", attack, 70) for attack in (*LISTS["noise"], "pgd:eps=0.1")]
    folder = stored([*climber("a", 100, 60, 50, 40), *others, certificate("a", [100] * 99, provenance=ABOUT)])
    text = robustbench_rl.report(folder, format="csv", track=track.upper())
    (row,) = [row for row in csv.DictReader(io.StringIO(text)) if row["attack"] == "track score"]
    assert row["rank"] == "1"
    assert track == "certified" or float(row["value"]) == {"noise": 70, "adversary": 50, "standard": 70}[track]
    assert robustbench_rl.report(folder, format="svg", track=track).startswith(b"<?xml")


def test_other_lists_split_no_board_and_the_published_ones_count():
    forged = {"tracks": LISTS | {"ladder": {"auto:eps=0.1": 0.1}}, "created": "2099-01-01"}
    found = placed(climber("a", 100, 60, 50, 40), own=climber("b", 100, 90, provenance=forged))
    assert found["a"].score.mean == 50 and found["byours"].score is None
