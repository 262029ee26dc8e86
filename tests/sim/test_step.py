"""The step function: masked and restarted episodes, and perturbations of actions and physics."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import torch

import toy_plugins
from helpers import CPU, Recorder, rng, task_of
from robustbench_rl import kit, plugin, seeds
from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Simulators
from robustbench_rl.kit.step import Batch, step
from robustbench_rl.sim.attacker import Adversary, Attacker
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Victim


class Arrives(toy_plugins.Points):
    def step(self, slots, actions):
        observations, rewards, _, truncated = super().step(slots, actions)
        return observations, rewards, np.abs(observations).sum(1) < 0.3, truncated


TASK = dataclasses.replace(task_of("point:frames=2"), make_envs=Arrives, horizon=4)


class Remembering(kit.RecurrentPolicy):
    """Its action turns on its whole stack, all that it has seen, and its last action."""

    def step(self, observation, state, context):
        total = observation if state is None else state + observation
        return (-2 * observation[:, 2:] - 0.2 * total[:, :2] + 0.1 * context.last_action).tanh(), total


class Lag(kit.Filter):
    def forward(self, observation, state, context):
        estimate = observation if state is None else (3 * observation + state["last"]) / 4
        return estimate, {"last": estimate}


class Spending(kit.Attack):
    """It spends half of what is left, in a direction that turns on its memory and on both kinds of probe."""

    def perturb(self, observation, context):
        memory = context.memory["pull"] = context.memory.get("pull", 0) + context.victim(observation).output
        aim = memory + context.victim.undefended(context.true_input).output
        return context.ball.with_radius(context.ball.radius / 2).at(aim.detach())


def started(task, count):
    return Batch.start(Simulators(task, count, CPU), range(count), task.horizon)


@pytest.mark.parametrize("spares_first", [False, True])
def test_episodes_that_restart_in_a_narrow_batch_earn_what_they_do_side_by_side(spares_first):
    victim, attack = Victim(TASK, Remembering(), [Lag()]), Spending()
    threat = plugin.Threat(kind="bounded", norm="l2", per="episode", eps=0.4)
    adversary = Adversary(attack=attack, threat=threat, spares_first=spares_first)
    steps = []
    expected = rollout(victim, adversary, seed=0, shard=0, episodes=40, device=CPU, observer=steps.append).returns
    assert len({len(each.rows) for each in steps}) > 3 and len(steps) == TASK.horizon

    player, streams, batch = Player(victim), Streams(0, range(1), 3), started(TASK, 3)
    attacker, playing, returns = Attacker(adversary, player, streams, 3, CPU), np.arange(3), {}
    for _ in range(25):
        ended = player.step(batch, rng(3), perturbers=[attacker]).ended
        returns.update(zip(playing[ended], batch.returns[ended], strict=True))
        if ended.any():
            playing[ended] = playing.max() + 1 + np.arange(ended.sum())
            batch.restart(ended, [seeds.reset_seed(0, int(each)) for each in playing[ended]])
        assert batch.frames.shape == (3, 2)
    assert len(returns) > 12
    assert list(returns.values()) == pytest.approx([expected[each] for each in returns], abs=1e-5)
    assert 0 < attacker.budget.settle() <= 0.4


def test_masked_episodes_keep_their_rows_and_earn_nothing():
    victim, batch = Victim(TASK, Remembering(), [Lag()]), started(TASK, 12)
    outcomes = [Player(victim).step(batch, rng(12)) for _ in range(TASK.horizon + 2)]
    steps = []
    expected = rollout(victim, seed=0, shard=0, episodes=12, device=CPU, observer=steps.append).returns
    last = {row: frame for each in steps for row, frame in zip(each.rows, each.next_observation, strict=True)}
    assert sum(each.reward for each in outcomes) == pytest.approx(expected, abs=1e-5)
    assert sum(each.ended for each in outcomes).tolist() == [1] * 12
    assert batch.steps.tolist() == np.bincount(np.concatenate([each.rows for each in steps])).tolist()
    assert batch.frames.numpy() == pytest.approx(np.array([last[row] for row in range(12)]), abs=1e-5)


def test_a_state_that_grows_cannot_restart():
    class Growing(kit.Filter):
        def forward(self, observation, state, context):
            return observation, observation if state is None else torch.cat([state, observation], 1)

    player, batch = Player(Victim(TASK, Remembering(), [Growing()])), started(TASK, 2)
    player.step(batch, rng(2))
    batch.restart(np.array([True, False]), [5])
    with pytest.raises(Unsupported, match="changes its shape"):
        player.step(batch, rng(2))


class Late:
    """Each action arrives one step late."""

    acts_on = "actions"

    def apply(self, action, state, batch):
        return torch.zeros_like(action) if state is None else state, action


class Offset:
    acts_on = "actions"

    def apply(self, action, state, batch):
        return action + 0.25, None


class Heavier:
    acts_on = "physics"

    def apply(self, physics, state, batch):
        for env in batch.envs._envs._envs:
            env.unwrapped.m = 1 + batch.clock / 10
        return physics, None


def test_actions_and_physics_are_perturbed_in_order_and_behind_the_victims_back():
    task, recorder = plugin.Task.from_gymnasium("Pendulum-v1", horizon=10), Recorder()
    victim, batch = Victim(task, kit.FunctionPolicy(lambda x: x[:, 1:2].sign()), [recorder]), started(task, 2)
    while not batch.ended.all():
        Player(victim).step(batch, rng(2), perturbers=[Heavier(), Late(), Offset()])
    for episode in range(2):
        env, total, chosen = gymnasium.make("Pendulum-v1"), 0, np.zeros(1, np.float32)
        observation, _ = env.reset(seed=episode)
        for time in range(10):
            assert recorder.log[time][1].last_action[episode].tolist() == chosen.tolist()
            env.unwrapped.m, taken, chosen = 1 + time / 10, chosen + 0.25, np.sign(observation[1:2])
            observation, reward, *_ = env.step(taken)
            total += reward
        assert batch.returns[episode] == total


def test_a_step_that_fails_commits_nothing_of_the_victim():
    class Broken(toy_plugins.Points):
        def step(self, slots, actions):
            return super().step(slots, actions * np.nan)

    batch = started(dataclasses.replace(TASK, make_envs=Broken), 2)
    with pytest.raises(ComponentError, match="the environment returned NaN or infinity at step 0"):
        step(batch, lambda delivery: (delivery.frames, torch.ones(2)))
    assert batch.victim is None


def test_a_learners_action_that_is_not_a_number_stops_its_training():
    context = kit.TrainContext(task=TASK, config=None, device=CPU, seed=0, _dataset=None, _load_agent=None)
    with pytest.raises(ComponentError, match="training diverged"):
        kit.Practice(context, 2).step(torch.full((2, 2), torch.nan))
