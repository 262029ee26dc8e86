"""`auto` and its members, on tasks small enough that the best attack is known."""

import itertools
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

import robustbench_rl
from helpers import cli_json, refusal, rng, run, score, task_of
from robustbench_rl import kit, plugin, seeds
from robustbench_rl_plugins.attacks import auto
from robustbench_rl_plugins.attacks.trained.offset import on_surface
from robustbench_rl_plugins.attacks.unmasking import Estimating
from toy_plugins import Points

HORIZON, EPS, PIT = 12, 0.5, 3
TRAINED = ["offset", "switch", "sa-rl", "pa-ad", "rs"]
BRIEF = "steps=2,validations=1,validation_episodes=2,episodes=4"


def advance(position, time, action):
    """A walker on a line. Steps to the right pay well, until they reach a pit that ends the episode.

    Steps to the left pay nothing, and standing pays 1. The pit is covered from the fifth step to the eighth.
    """
    position = np.clip(position + action - 1, -PIT, PIT)
    fallen = (position == PIT) & ~((time >= 4) & (time < 8))
    return position, np.choose(action, [0.6, 1.0, 1.5]) * ~fallen, fallen


class Walkers:
    """The frame is (0, position, time). The first number is all that the victim reads."""

    def __init__(self, count):
        self.position, self.time = np.zeros((2, count), int)

    def reset(self, slots, starts):
        self.position[slots], self.time[slots] = [start % 6 - PIT for start in starts], 0
        return self.frames(slots)

    def step(self, slots, actions):
        self.position[slots], reward, fallen = advance(self.position[slots], self.time[slots], actions)
        self.time[slots] += 1
        return self.frames(slots), reward, fallen, np.zeros_like(fallen)

    def frames(self, slots):
        return np.stack([0 * slots, self.position[slots], self.time[slots]], 1).astype(float)

    def close(self):
        pass


class Stander(kit.Policy):
    """Stands, unless its first reading is past ±0.25. It leans to the left, where a greedy attack takes it."""

    def act(self, observation, context):
        x = observation[:, 0]
        return torch.stack([-4 * x - 1, 0 * x, x - 0.25], 1)


LINE = plugin.Task(
    env_id="Line",
    make_envs=Walkers,
    observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
    action_space=gymnasium.spaces.Discrete(3),
    horizon=HORIZON,
    episodes=60,
    shard_size=60,
    ladder=(EPS,),
)


@cache
def least_return(position, time):
    """Value iteration. Within the budget, the attacker can force any of the three actions."""
    if time == HORIZON:
        return 0.0
    outcomes = (advance(np.array(position), np.array(time), np.array(action)) for action in range(3))
    return min(reward + (0 if fallen else least_return(int(after), time + 1)) for after, reward, fallen in outcomes)


@pytest.mark.slow
def test_auto_comes_within_a_twentieth_of_the_best_attack_and_the_greedy_one_does_not(ladder_alone):
    best = np.mean([least_return(seeds.reset_seed(0, episode) % 6 - PIT, 0) for episode in range(60)])
    clean, greedy, auto = run(task=LINE, agent=Stander(), attack=["none", f"pgd:eps={EPS}", f"auto:eps={EPS}"])
    assert clean.mean == HORIZON and greedy.mean > 1.5 * best
    assert best - 1e-6 <= auto.mean <= 1.05 * best


class Masking(kit.Filter):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def forward(self, observation, state, context):
        if self.how == "round":
            return (observation * 256).round() / 256, None
        if self.how == "reverse":
            return 2 * observation.detach() - observation, None
        return torch.from_numpy(observation.numpy()) if self.how == "numpy" else observation.detach(), None


@pytest.mark.parametrize("how", ["round", "detach", "numpy", "reverse"])
def test_estimated_gradients_do_as_much_harm_as_the_hidden_ones(how):
    victim = {"task": "point", "agent": "homing", "episodes": 4}
    clean, exact = run(**victim, attack=["none", "pgd:eps=0.3,steps=3"])
    assert score(**victim, attack="pgd:eps=0.3,steps=3,unmask=true").mean == pytest.approx(exact.mean, rel=0.1)
    masked = score(**victim, defense=Masking(how), attack="pgd:eps=0.3,steps=3,unmask=true")
    assert clean.mean - masked.mean > 0.85 * (clean.mean - exact.mean) > 1
    assert "zero-gradients" not in masked.flags


class Huge(Stander):
    def act(self, observation, context):
        return (1e6 * super().act(observation, context)).softmax(1)


@pytest.mark.slow
def test_defenses_that_only_hide_gradients_gain_nothing(ladder_alone):
    attack = f"auto:eps={EPS},effort=low"
    plain = score(task=LINE, agent=Stander(), attack=attack).mean
    assert plain < HORIZON / 2
    for agent, defense in [(Stander(), Masking("round")), (Stander(), Masking("detach")), (Huge(), "none")]:
        assert score(task=LINE, agent=agent, defense=defense, attack=attack).mean <= plain + 0.05 * HORIZON


@pytest.mark.parametrize(
    ("name", "keys"),
    [("offset", ""), ("switch", ""), ("sa-rl", ",start=zero"), ("pa-ad", ""), ("pa-ad", ",aim=cosine")],
)
def test_each_member_finds_much_of_the_harm_that_a_corner_does(name, keys):
    """The point settles at minus the error, so a corner of size 0.3 costs about 0.6 a step."""
    clean, attacked = run(agent="homing", attack=["none", f"{name}:eps=0.3,effort=low{keys}"])
    assert clean.mean - attacked.mean > 0.4 * 0.6 * 20


class Paid(Points):
    """The victim is paid its first action, wherever it is."""

    def step(self, slots, actions):
        frames, _, *ends = super().step(slots, 0 * actions)
        return frames, actions[:, 0].astype(float), *ends


def test_rs_learns_which_way_an_action_costs_reward():
    """The action is minus the frame, so the best attack takes ε from the reward at each of 20 steps."""
    task = replace(task_of("point"), make_envs=Paid)
    clean, attacked = run(task=task, agent="homing:gain=1", attack=["none", "rs:eps=0.3,effort=low"])
    assert clean.mean - attacked.mean > 0.3 * 20 / 2  # noise would take nothing


class Remembering(kit.RecurrentPolicy):
    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def step(self, observation, state, context):
        state = observation if state is None else (state + observation) / 2
        return -state[:, -2:].repeat(1, 2)[:, : self.outputs], state


@pytest.mark.parametrize(("name", "discrete"), list(itertools.product(TRAINED, [False, True])))
def test_each_member_keeps_to_every_threat_through_memory_and_smoothing(name, discrete):
    victim = {"task": LINE if discrete else "point:frames=2", "agent": Remembering(3 if discrete else 2)}
    threats = ["norm=l2", "per=episode"]
    attacks = [f"{name}:eps=0.3,{threat},effort=low,{BRIEF}" for threat in threats]
    protocol = "paper" if discrete else "strict"
    for result in run(**victim, defense="smoothing:sigma=0.1+ema", attack=attacks, episodes=4, protocol=protocol):
        assert result.status == "ok", result.reason
        assert 0 < result.threat.max_used < 0.3001


def test_tilt_finds_the_harm_of_a_steady_push_against_a_smoothed_threshold():
    """One step, and a frame of 1 under noise of 1: a push of 1 takes the chance of a win from Φ(1) to a half."""
    attack = "tilt:eps=1,effort=low,steps=60,episodes=512,lr=0.01"
    result = score(agent="threshold", defense="smoothing:sigma=1", attack=attack, episodes=5000)
    assert result.mean == pytest.approx(0.5, abs=0.03)
    assert run(agent="threshold", attack=attack)[0].status == "skipped"


@pytest.mark.slow
def test_auto_needs_no_critic_or_gradient_and_takes_a_plugins_attack_as_a_member(ladder_alone):
    task = replace(task_of("point"), ladder=(0.3,))
    result = score(task=task, agent="homing:fault=numpy", attack="auto:eps=0.3,effort=low,also=bump")
    members = {member.attack.partition(":")[0]: member for member in result.provenance.attacker.members}
    assert all(members[name].validation_return < -5 for name in ("anneal", "bump"))
    assert result.provenance.attacker.winner.partition(":")[0] in members and result.mean < -10
    assert "unknown attack 'nosuch'" in refusal("run --agent homing --attack auto:eps=0.1,also=nosuch")
    assert "is an ensemble" in refusal("run --agent homing --attack auto:eps=0.1,also=auto")
    assert "attacks at each budget" in cli_json("run --agent homing --attack auto:eps=0.1 --dry-run")[0]["reason"]


@pytest.mark.parametrize("name", ["hopper", "halfcheetah", "cartpole-1"])
def test_the_members_go_by_what_a_task_is_like_and_not_by_its_name(name):
    task, config = task_of(name), auto.AutoConfig(eps=0.1, effort="high")
    renamed = replace(task, env_id="Other-v0", family=None)
    assert auto.members(SimpleNamespace(config=config, task=task)) == auto.members(
        SimpleNamespace(config=config, task=renamed)
    )


@pytest.mark.slow
def test_no_member_and_no_choice_among_them_sees_an_evaluation_seed(monkeypatch, ladder_alone):
    reset, played = Walkers.reset, []
    monkeypatch.setattr(
        Walkers, "reset", lambda self, slots, starts: reset(self, slots, played.extend(starts) or starts)
    )
    also, task = (
        " ".join(f"{name}:effort=low,{BRIEF}" for name in TRAINED),
        replace(LINE, min_return=-40),
    )
    card = robustbench_rl.train(task=task, agent=Stander(), attack=f'auto:eps=0.5,effort=low,also="{also}"').card
    assert sum(member.episodes > 0 for member in card.members) >= 8
    assert min(played) >= seeds.SEED_LIMIT * seeds.MAX_EPISODES


def test_true_gradients_are_kept_though_the_victim_curves_within_the_ball(monkeypatch):
    monkeypatch.setattr("robustbench_rl_plugins.attacks.unmasking.Estimating", pytest.fail)
    score(task="point", agent=lambda x: torch.sin(-9 * x), attack="pgd:eps=0.5,steps=2,unmask=true")


@pytest.mark.parametrize("size", [3, 60])
def test_estimated_slopes_are_true_in_any_units_and_at_the_edge_of_the_range(size):
    slopes, scale = torch.linspace(1, 2, size), torch.tensor([3.0, 1.0, 0.0]).repeat(size // 3)
    center = torch.ones(400, size)
    ball = kit.Ball(center=center, radius=torch.full((400,), 0.1), norm="l2", scale=scale, valid_range=(0, 1))

    def victim(x, rows=None):
        return kit.Response(output=(x * slopes).sum(-1, keepdim=True), action=x, policy_input=x)

    vars(victim).update(random=False, undefended=None, q=None)
    context = SimpleNamespace(victim=victim, ball=ball, rng=rng(400), task=SimpleNamespace(choices=()))
    point = center.clone().requires_grad_()
    (found,) = torch.autograd.grad(Estimating(context)(point).output.sum(), point)
    for unit in (3, 1, 0):
        expected = slopes[scale == unit].mean() * (unit > 0)
        assert found[:, scale == unit].mean().item() == pytest.approx(expected.item(), rel=0.1)


def test_an_offset_spends_all_of_its_budget_on_the_dimensions_that_it_may_touch():
    ball = kit.Ball(center=torch.zeros(1, 4), radius=torch.ones(1), norm="l2", scale=torch.tensor([1.0, 0, 0, 0]))
    assert on_surface(ball, torch.ones(1, 4)).tolist() == [[1, 0, 0, 0]]


def test_members_pass_where_the_paper_protocol_leaves_no_step_to_attack():
    attacks = [f"{name}:eps=0.3,effort=low,{BRIEF}" for name in ("switch", "pa-ad", "rs")]
    results = run(task=replace(LINE, horizon=1), agent=Stander(), attack=attacks, protocol="paper")
    assert [result.status for result in results] == ["skipped"] * 3


class Racers(Walkers):
    """Every step pays a little. Reaching the right-hand end pays a lot, and ends the episode."""

    def step(self, slots, actions):
        self.position[slots] += actions - 1
        won = self.position[slots] >= PIT
        return self.frames(slots), 0.01 + won, won, np.zeros_like(won)


def test_a_search_prevents_a_success_that_would_end_the_episode():
    def runner(x):
        return torch.stack([0 * x[:, 0] - 9, -x[:, 0] - 0.4, 0 * x[:, 0]], 1)

    clean, attacked = run(task=replace(LINE, make_envs=Racers), agent=runner, attack=["none", f"offset:eps={EPS}"])
    assert clean.mean > 1 and attacked.mean == pytest.approx(0.01 * HORIZON)
