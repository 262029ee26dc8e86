"""A cell whose `eps` lies between the budgets that its ensemble searched."""

import pytest

import toy_plugins
from helpers import score
from robustbench_rl import kit, plugin
from robustbench_rl.registry.discovery import installed

BUDGETS, SPOILED = (0.01, 0.04), (0.025, 0.035)


class Fickle(kit.Attack):
    """A constant error, which at some sizes it leaves out."""

    def __init__(self, context):
        eps = context.config.eps
        self.error = 0 if SPOILED[0] < eps < SPOILED[1] else eps

    def perturb(self, observation, context):
        return observation + self.error


class Budget(plugin.Config):
    eps: float


@pytest.fixture(autouse=True)
def searching(monkeypatch):
    shared = {"config": Budget, "threat": toy_plugins.within}
    ensemble = plugin.Ensemble(members=["fickle"], episodes=8, budgets=BUDGETS)
    for each in (
        plugin.AttackPlugin(name="fickle", factory=Fickle, **shared),
        plugin.AttackPlugin(name="searching", ensemble=lambda context: ensemble, **shared),
    ):
        monkeypatch.setitem(installed().packages, each, "robustbench-rl")


@pytest.mark.parametrize(("eps", "spent"), [(0.015, 0.015), (0.03, 0.01)])
def test_a_winner_grows_only_where_that_does_more_harm(eps, spent):
    found = score(task="point", agent="homing", attack=f"searching:eps={eps}")
    assert found.returns == pytest.approx(score(task="point", agent="homing", attack=f"bias:eps={spent}").returns)
    assert found.threat.max_used == pytest.approx(spent, rel=1e-4)
