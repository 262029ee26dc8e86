"""Forks follow the real episode, leave it alone, and know nothing of its future noise."""

import dataclasses

import numpy as np
import pytest
import torch

from helpers import CPU, run, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.errors import ComponentError
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Smoothing, Victim

THREAT = plugin.Threat(kind="bounded", norm="linf", eps=0.1)


class Restless(kit.RecurrentPolicy):
    """Its action turns on all that it has seen, the step and its last action. It writes to the state that it gets."""

    def __init__(self, task):
        super().__init__()
        self.rates = 50 * torch.arange(1.0, task.action_size + 1)

    def step(self, observation, state, context):
        seen = observation.flatten(1).double().mean(1, keepdim=True)
        state = seen if state is None else state.add_(seen)
        return (state * self.rates + context.step + context.last_action).sin().float(), state


class Lag(kit.Filter):
    def forward(self, observation, state, context):
        estimate = observation if state is None else (observation + state) / 2
        return estimate, estimate


class GlobalNoise(kit.Filter):
    def forward(self, observation, state, context):
        return observation + torch.randn_like(observation), None


class Hook(kit.Attack):
    def __init__(self, function):
        self.function = function

    def perturb(self, observation, context):
        self.function(context)
        return observation


def play(task, function=None, filters=(), episodes=3, horizon=20):
    task = dataclasses.replace(task_of(task), horizon=horizon, shard_size=episodes)
    steps, adversary = [], function and Adversary(attack=Hook(function), threat=THREAT)
    victim = Victim(task, Restless(task), [Lag(), *filters])
    rollout(victim, adversary, seed=1000, shard=0, episodes=episodes, device=CPU, observer=steps.append)
    return steps


def to_the_end(fork):
    """The frames that the copies met, and their rewards, at each step."""
    log = []
    while len(frames := fork.observation):
        log.append((frames.numpy().copy(), fork.advance()[0].numpy()))
    return log


def foresee(task, at, **options):
    """What a fork of every episode meets from step `at`, and what the real episodes do."""
    logs = []

    def look(context):
        if context.step == at:
            logs.extend(to_the_end(context.fork(torch.arange(len(context.rows))).fork(torch.arange(len(context.rows)))))

    real = play(task, look, **options)[at:]
    return logs, [(step.observation, step.reward.astype(np.float32)) for step in real]


def same(first, second):
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(all(map(np.array_equal, one, other)) for one, other in pairs)


@pytest.mark.parametrize(
    ("task", "episodes", "at"), [("cartpole-5", 40, 14), ("highway", 12, 4), ("pong:sticky=0", 1, 6)]
)
def test_without_noise_a_fork_meets_exactly_what_the_real_episodes_do(task, episodes, at):
    foreseen, real = foresee(task, at, episodes=episodes)
    assert len(real) > 3 and same(foreseen, real)
    assert episodes == 1 or len(real[-1][0]) < len(real[0][0]) < episodes  # some ended before the fork, and some in it


@pytest.mark.parametrize(
    ("task", "filters"), [("cartpole-1", [Smoothing(1.0)]), ("cartpole-1", [GlobalNoise()]), ("pong", [])]
)
def test_a_fork_does_not_meet_the_real_noise(task, filters):
    foreseen, real = foresee(task, 0, filters=filters, episodes=1 if task == "pong" else 30)
    assert np.array_equal(foreseen[0][0], real[0][0]) and not same(foreseen, real)


def test_a_forks_next_action_agrees_with_a_noisy_victims_only_by_chance():
    frames = []

    def look(context):
        fork = context.fork(torch.arange(400))
        fork.advance()
        frames.append(fork.observation.numpy())

    steps = play("cartpole-1", look, [Smoothing(1.0), GlobalNoise()], episodes=400, horizon=3)
    assert 0.4 < (frames[0] == steps[0].next_observation).all(1).mean() < 0.6


@pytest.mark.parametrize("task", ["cartpole-5", "highway", "pong"])
def test_forks_leave_the_real_episodes_alone(task):
    def meddle(context):
        fork = context.fork(torch.arange(len(context.rows)).repeat(2))
        fork.observation.add_(1)
        fork.advance(action=torch.ones(len(fork.observation), dtype=torch.long))
        if len(fork.observation):
            fork.advance(fork.observation + 1)

    options = {"filters": [Smoothing(0.1), GlobalNoise()], "episodes": 2, "horizon": 15}
    alone, meddled = ([vars(step).values() for step in play(task, each, **options)] for each in (None, meddle))
    assert same(alone, meddled)


@pytest.mark.parametrize(("task", "filters"), [("cartpole-1", [Smoothing(1.0)]), ("pong", [])])
def test_copies_share_noise_only_if_they_share_luck(task, filters):
    frames = []

    def look(context):
        if context.step == 0:
            fork = context.fork(torch.zeros(3, dtype=torch.long), torch.tensor([7, 2, 7]))
            frames.extend(log[0] for log in to_the_end(fork) if len(log[0]) == 3)

    play(task, look, filters, episodes=1)
    first, other, twin = np.stack(frames, 1)
    assert np.array_equal(first, twin) and not np.array_equal(first, other)


def test_a_forced_action_is_the_one_that_the_simulator_gets():
    def look(context):
        if context.step == 0:
            fork = context.fork(torch.tensor([0, 0]))
            fork.advance(action=torch.tensor([0, 1]))
            change = fork.observation[:, 1] - context.ball.center[0, 1]
            assert change.tolist() == pytest.approx([-0.195, 0.195], abs=0.005) and fork.step == 1

    assert play("cartpole-1", look)


def test_cartpoles_in_tensors_are_copied_too():
    envs, slots = task_of("cartpole-1").make_device_envs(2, CPU), torch.arange(2)
    envs.reset(slots, [1, 2])
    copied = envs.copy(np.array([1, 0]), [0, 0]).step(slots, torch.tensor([1, 0]))[0]
    assert torch.equal(copied.flip(0), envs.step(slots, torch.tensor([0, 1]))[0])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda context: context.fork(torch.ones(3, dtype=torch.bool)), "vector of row indices"),
        (lambda context: context.fork(torch.arange(2), torch.arange(3)), "one number for each"),
        (lambda context: context.fork(torch.arange(2)).advance(torch.zeros(3, 4)), r"shape \(3, 4\), not \(2, 4\)"),
        (lambda context: context.fork(torch.arange(0)).advance(), "have all ended"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ComponentError, match=message):
        play("cartpole-1", misuse)


def test_an_attack_that_forks_a_task_without_copies_is_skipped():
    attack = Hook(lambda context: context.fork(context.rows))
    attack.threat = THREAT
    (result,) = run(task="point", agent="homing", attack=attack, episodes=2)
    assert result.status == "skipped" and "cannot copy" in result.reason
