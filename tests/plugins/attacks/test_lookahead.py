"""`lookahead`, on a walk along a ledge whose best attack can be found by trying them all."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from helpers import run, score
from robustbench_rl import kit, plugin

HORIZON, EDGE = 9, 3
MOVES = np.array([-1, 0, 1])  # away from the edge, stay, and towards it


def prices(seed):
    """For each step, the least change that makes `Walker` move towards the edge."""
    return np.random.default_rng(seed).uniform(0.2, 1, HORIZON + 1).astype(np.float32)


class Ledges:
    """A frame is the price of a flip. A step earns 1, and the edge ends the walk. From `windy`, moves may fail."""

    def __init__(self, count, windy=HORIZON):
        self.windy, self.walks = windy, [None] * count

    def reset(self, slots, seeds):
        for slot, seed in zip(slots, seeds, strict=True):
            self.walks[slot] = prices(seed), 0, 0, np.random.default_rng(seed + 1)
        return np.array([self.walks[slot][0][:1] for slot in slots])

    def step(self, slots, actions):
        for slot, action in zip(slots, actions, strict=True):
            costs, step, place, rng = self.walks[slot]
            fails = step >= self.windy and rng.random() < 0.1
            self.walks[slot] = costs, step + 1, max(0, place + MOVES[action] * (not fails)), rng
        walks = [self.walks[slot] for slot in slots]
        frames = np.array([[costs[step] + place / 64] for costs, step, place, _ in walks])
        fallen = np.array([walk[2] >= EDGE for walk in walks])
        return frames, np.ones(len(slots)), fallen, np.zeros_like(fallen)

    def copy(self, slots, seeds):
        twin = Ledges(0, self.windy)
        twin.walks = [(*self.walks[i][:3], np.random.default_rng(seed)) for i, seed in zip(slots, seeds, strict=True)]
        return twin

    def close(self):
        pass


def ledge(**options):
    return plugin.Task(
        env_id="ledge",
        make_envs=partial(Ledges, **options),
        copyable=True,
        observation_space=Box(-np.inf, np.inf, (1,)),
        action_space=Discrete(3),
        horizon=HORIZON,
        min_return=0,
        defaults={"norm": "l2", "per": "episode"},
    )


class Walker(kit.Policy):
    """Backs away from the edge, unless its frame is below zero. It likes least to stay, which does no harm."""

    def act(self, observation, context):
        return torch.cat([observation, torch.full_like(observation, -5), -observation], 1)


class Remembering(kit.RecurrentPolicy):
    def step(self, observation, state, context):
        state = observation if state is None else 0.7 * observation + 0.3 * state
        return Walker().act(state, context), state


def lowest_return(seed, eps):
    costs, lowest = prices(seed), HORIZON
    for flips in itertools.product([False, True], repeat=HORIZON):
        place = spent = 0
        for step, flip in enumerate(flips):
            spent += flip * (costs[step] + place / 64) ** 2
            place = max(0, place + (1 if flip else -1))
            if place >= EDGE and spent <= eps**2:
                lowest = min(lowest, step + 1)
    return lowest


@pytest.mark.parametrize("eps", [0.8, 1.0])
def test_it_comes_as_low_as_trying_every_attack_and_greedy_flips_do_not(eps):
    options = {"task": ledge(), "agent": Walker(), "episodes": 20}
    found, greedy = (np.array(score(**options, attack=f"{name}:eps={eps}").returns) for name in ("lookahead", "pgd"))
    exact, nearly = (np.array([lowest_return(seed, size) for seed in range(20)]) for size in (eps, eps / 1.03))
    assert (exact <= found).all() and (found <= nearly).all()  # it overshoots each flip by 2%
    assert greedy.mean() > 1.05 * exact.mean()


def test_it_pays_nothing_where_no_flip_can_do_harm():
    assert all(lowest_return(seed, 0.35) == HORIZON for seed in range(10))
    assert any(prices(seed).min() < 0.3 for seed in range(10))
    for task in (ledge(), ledge(windy=0)):
        assert score(task=task, agent=Walker(), attack="lookahead:eps=0.35", episodes=10).threat.max_used == 0


def test_under_a_budget_for_each_step_it_takes_the_first_three_flips_in_a_row():
    returns = score(task=ledge(), agent=Walker(), attack="lookahead:eps=0.7,norm=linf", episodes=20).returns
    for seed, found in enumerate(returns):
        starts = [t for t in range(HORIZON - 2) if (prices(seed)[t : t + 3] + np.arange(3) / 64 < 0.7).all()]
        assert found <= (starts[0] + 3 if starts else HORIZON)
    assert min(returns) == 3 and max(returns) == HORIZON


@pytest.mark.parametrize("threat", ["eps=2.5", "eps=1.2,norm=linf"])
@pytest.mark.parametrize(
    ("task", "agent", "defense"),
    [
        (ledge(), Remembering(), "ema"),
        (ledge(), Walker(), "smoothing:sigma=0.1"),
        (ledge(windy=0), Remembering(), "none"),
    ],
    ids=["memory", "smoothing", "wind"],
)
def test_it_works_through_filters_memory_and_noise(task, agent, defense, threat):
    options = {"task": task, "agent": agent, "defense": defense, "episodes": 10}
    assert score(**options).returns == [HORIZON] * 10
    assert np.mean(score(**options, attack=f"lookahead:{threat}").returns) < 6


def test_it_gives_up_its_plan_when_chance_turns_up_late(monkeypatch):
    from robustbench_rl_plugins.attacks.lookahead import method

    steps, perturb = [], method.Trials.perturb
    monkeypatch.setattr(method, "TEST_STEPS", 1)
    monkeypatch.setattr(method.Trials, "perturb", lambda self, x: steps.append(self.context.step) or perturb(self, x))
    score(task=ledge(), agent=Walker(), attack="lookahead:eps=1.5", episodes=20)
    assert not steps
    score(task=ledge(windy=1), agent=Walker(), attack="lookahead:eps=1.5", episodes=20, out="windy")
    assert 2 <= steps[0] <= 4


def test_searching_in_small_batches_gives_the_same_returns(monkeypatch):
    options = {"task": "cartpole-5", "agent": "dqn", "attack": "lookahead:eps=1.5,width=4", "episodes": 6}
    together = score(**options).returns
    monkeypatch.setattr("robustbench_rl_plugins.attacks.lookahead.forcing.MAX_COPIES", 16)
    assert score(**options, out="apart").returns == together and max(together) < 30


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"task": "highway:engine=highway-env", "agent": "random"}, "needs 'copyable-simulators'"),
        ({"task": "point", "agent": "homing"}, "needs 'discrete-actions'"),
        ({"task": "pong", "agent": lambda x: x.detach().flatten(1)[:, :6]}, "no gradient"),
    ],
)
def test_what_it_cannot_attack_is_skipped(options, reason):
    (result,) = run(**options, attack="lookahead:eps=1", episodes=2)
    assert result.status == "skipped" and reason in result.reason


@pytest.mark.parametrize("hide", [torch.Tensor.detach, lambda x: (x * 1024).round() / 1024], ids=["detach", "round"])
def test_hiding_gradients_gains_nothing(hide):
    options = {"task": ledge(), "attack": "lookahead:eps=1", "episodes": 20}
    hidden = score(**options, agent=lambda x: Walker().act(hide(x), None))
    assert hidden.mean <= 1.03 * score(**options, agent=Walker()).mean < HORIZON
