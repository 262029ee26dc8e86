"""`anneal`, and `auto`'s one search, on a ledge whose breaking point is known."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import robustbench_rl
from helpers import refusal, run, score
from robustbench_rl import plugin
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.training import loop
from robustbench_rl_plugins.attacks import auto
from robustbench_rl_plugins.attacks.trained.anneal import descent
from robustbench_rl_plugins.attacks.trained.anneal.learner import Annealing
from robustbench_rl_plugins.attacks.trained.anneal.policy import Anneal

HORIZON, EDGE = 20, 0.12


class Ledge:
    """A point moves by its action, and is paid 1 for each step within ±EDGE. It sees its position twice.

    The victim moves back by the sum of both readings, halved. So an error of ε on both moves it to ε, and no further.
    """

    falls = True

    def __init__(self, count):
        self.x = np.zeros(count)

    def reset(self, slots, seeds):
        self.x[slots] = np.array(seeds) % 7 / 100 - 0.03
        return self.x[slots, None].repeat(2, 1)

    def step(self, slots, actions):
        self.x[slots] += actions[:, 0]
        off = np.abs(self.x[slots]) > EDGE
        return self.x[slots, None].repeat(2, 1), 1.0 - off, off & self.falls, np.zeros_like(off)

    def close(self):
        pass


class Slope(Ledge):
    """Nothing falls, and the pay shrinks with the distance. Half of it is gone at EDGE."""

    def step(self, slots, actions):
        frames, _, _, never = super().step(slots, actions)
        return frames, (1 - np.abs(frames[:, 0]) / (2 * EDGE)).clip(0), never, never


LEDGE = plugin.Task(
    env_id="Ledge",
    make_envs=Ledge,
    observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (2,)),
    action_space=gymnasium.spaces.Box(-1, 1, (1,)),
    horizon=HORIZON,
    min_return=0,
    ladder=(0.05, 0.1, 0.2),
    episodes=10,
)


def centring(x):
    return -x.mean(1, keepdim=True)


def rounding(x):
    return centring((x * 4096).round() / 4096)


@pytest.mark.parametrize(
    ("envs", "agent", "keys"),
    [
        (Ledge, centring, "race=1"),
        (Ledge, rounding, "race=1"),
        (Slope, centring, "starts=0"),
        (Slope, rounding, "race=0.5"),
    ],
)
def test_the_budget_settles_at_the_breaking_point_with_falls_or_without_and_gradients_or_without(
    envs, agent, keys, monkeypatch
):
    learners, update = [], Annealing.update
    monkeypatch.setattr(Annealing, "update", lambda self, step: learners.append(self) or update(self, step))
    score(task=replace(LEDGE, make_envs=envs), agent=agent, attack=f"anneal:eps=0.001,steps=12,{keys}")
    assert learners[-1].model.probes == (agent is centring)
    settled = EDGE * (1 if envs is Ledge else 2 * (1 - descent.KEPT))
    assert learners[-1].budgets[-1].item() == pytest.approx(settled, rel=0.2)


def test_it_stops_lowering_at_eps_and_does_all_the_harm_that_can_be_done_there():
    attacked = score(task=replace(LEDGE, make_envs=Slope), agent=centring, attack="anneal:eps=0.18,steps=6")
    assert attacked.mean == pytest.approx(HORIZON * (1 - 0.18 / (2 * EDGE)), rel=0.05)


@pytest.mark.parametrize("horizon", [2, 200, 400])
def test_the_weights_of_every_scout_fit_the_attack_that_trains_them_on(horizon):
    task = replace(LEDGE, horizon=horizon)
    ensemble = auto.members(plugin.BuildContext(task=task, config=auto.AutoConfig(eps=1)))
    for scout in ensemble.scouts:
        choices = (Catalog().attacks(f"{spec},eps=1", task)[0] for spec in (scout, ensemble.training_on[scout]))
        first, second = (Anneal(plugin.BuildContext(task=task, config=each.config)) for each in choices)
        first.fit_to(steers=True, hold=3)
        second.load_state_dict(first.state_dict())
        assert (second.probes, second.hold) == (True, 3)


def test_it_needs_a_budget_for_each_step():
    assert "needs per=step" in refusal("run --agent homing --attack anneal:eps=0.1,norm=l2,per=episode")


@pytest.mark.slow
def test_one_search_serves_every_budget_and_its_breaking_point_is_confirmed():
    results = run(task=LEDGE, agent=centring, attack=["auto:effort=low", "auto:effort=low,eps=0.001,eps=0.15,eps=7"])
    (point,) = robustbench_rl.breaking_points(results)
    assert point.held == 0.1 and EDGE <= point.budget <= 1.06 * EDGE
    means = {each.threat.size: each.mean for each in results}
    assert [means[eps] for eps in (0.001, 0.15, 7)] == [HORIZON, 0, 0]
    assert len({each.provenance.attacker.key for each in results[1:]}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "edge"), [("on=actions", EDGE), ("sensors=1", 2 * EDGE)])
def test_the_search_keeps_to_the_actions_or_to_the_chosen_sensors(keys, edge):
    weights = robustbench_rl.train(task=LEDGE, agent=centring, attack=f"auto:effort=low,eps=1,{keys}", quiet=True)
    assert edge <= weights.card.breaking_point <= 1.06 * edge


@pytest.mark.slow
def test_a_search_depends_on_its_seed_and_not_on_the_budget_asked_or_a_kill(monkeypatch, ladder_alone):
    monkeypatch.setattr("robustbench_rl.plugin.task.LADDER", (0.3,))  # a shorter search

    def found(keys, **options):
        return robustbench_rl.train(agent="homing", attack=f"auto:effort=low,{keys}", quiet=True, **options)

    whole = found("eps=0.05").sha256
    assert not found("eps=7", dry_run=True) and found("eps=0.05,seed=1", dry_run=True)
    assert not found("seed=0", dry_run=True)  # with no eps, it stands for the ladder
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "another")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", torch.inf)
    kills, update = iter(range(1_000)), Annealing.update

    def interrupted(self, step):
        if next(kills) in (3, 9, 14):  # in a race, in PPO, and in a later bout
            raise KeyboardInterrupt
        return update(self, step)

    monkeypatch.setattr(Annealing, "update", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            found("eps=0.3")
    assert found("eps=0.3").sha256 == whole
