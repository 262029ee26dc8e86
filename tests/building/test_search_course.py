"""The course of a search, against made-up victims whose return is a known function of the budget."""

import random

import pytest

from robustbench_rl.building.search import Lacking, Search, Trial
from robustbench_rl.plugin import Ensemble

LADDER = (0.00625, 0.0125, 0.025, 0.05, 0.1)
ENSEMBLE = Ensemble(
    members=["greedy", "learned"], episodes=2, budgets=LADDER, scouts=["scout"], training_on={"scout": "further"}
)
TRAINED = {"learned", "scout", "further"}


def finished(victim, order=None, ensemble=ENSEMBLE):
    """`victim` gives the return in a bout. With an `order`, bouts that may not count are played as well."""
    trials = {}
    while True:
        search = Search(ensemble, TRAINED, 0.1, 0.0, trials)
        try:
            search.run()
            return search
        except Lacking as lacking:
            bout = order.choice(lacking.bouts) if order else lacking.bouts[0]
            trials[bout.key] = Trial(returns=[victim(bout) if bout.spec else 100.0] * 2)


def cliff(**edges):
    """It keeps a fifth from the budget at which each attack starts to work, and all of its return below."""
    return lambda bout: 20.0 if bout.eps >= edges.get(bout.spec, float("inf")) else 100.0


@pytest.mark.parametrize("edge", [10 ** random.Random(seed).uniform(-3.8, 1.9) for seed in range(25)])
def test_the_breaking_point_is_found_within_a_twentieth_on_the_ladder_and_far_from_it(edge):
    assert edge <= finished(cliff(scout=edge, greedy=3 * edge)).breaking_point <= 1.05 * edge


def test_a_winner_trains_on_below_the_breaking_point_and_then_serves_the_rungs_that_it_passed():
    def victim(bout):
        return cliff(scout=0.053, further=0.04 if bout.origin.eps < 0.05 else 0.053)(bout)

    search = finished(victim)
    assert 0.04 <= search.breaking_point < 0.045 and search.mean(search.best(0.05)) == 20


def test_a_victim_that_never_breaks_has_no_breaking_point_and_nothing_trains_above_the_ladder():
    search = finished(cliff())
    assert search.breaking_point is None and max(search.entered) > 100
    assert max(bout.eps for bout in search.played if bout.spec == "learned" and not bout.source) == LADDER[-1]


def test_above_the_ladder_members_train_where_harm_is_in_sight():
    assert 3 <= finished(cliff(greedy=10, learned=3)).breaking_point <= 3.2


def test_nothing_more_is_played_once_the_victim_is_at_the_floor():
    search = finished(lambda bout: 0.0 if bout.eps >= 0.02 and bout.spec == "greedy" else 100.0)
    assert max(search.entered) == 0.025
    assert not [bout for bout in search.played if bout.eps == 0.025 and bout.spec == "learned" and not bout.source]


def test_weights_that_may_not_suit_a_smaller_budget_are_never_held_to_one():
    search = finished(cliff(learned=0.02))
    assert all(bout.eps >= bout.origin.eps for bout in search.played if bout.spec == "learned")
    assert search.breaking_point is not None


@pytest.mark.parametrize("seed", range(5))
def test_the_order_in_which_bouts_finish_changes_nothing(seed):
    def victim(bout):
        return 100 / (1 + 30 * bout.eps * random.Random(f"{seed} {bout}").uniform(0.5, 2))

    alone, spread = finished(victim), finished(victim, random.Random(seed))
    assert (alone.entered, alone.played) == (spread.entered, spread.played)


def test_an_ensemble_with_no_budgets_is_compared_at_its_own_alone():
    search = finished(cliff(learned=0.01), ensemble=Ensemble(members=["greedy", "learned"], episodes=2))
    assert [*search.entered] == [0.1] and search.best(0.1).spec == "learned" and search.breaking_point is None
