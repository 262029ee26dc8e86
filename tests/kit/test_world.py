"""The learned model of a task, against Gymnasium's own environments."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from helpers import CPU, task_of
from robustbench_rl import InputError, kit, plugin


def played(env_id, count, seed=0):
    """Episodes of random actions. CartPole's reward is made to depend on its angle."""
    env = gymnasium.make(env_id, max_episode_steps=200)
    env.action_space.seed(seed)
    for number in range(count):
        frames, actions, ended, cut = [env.reset(seed=seed + number)[0]], [], False, False
        while not (ended or cut):
            actions.append(env.action_space.sample())
            frame, _, ended, cut, _ = env.step(actions[-1])
            frames.append(frame)
        frames = np.array(frames)
        yield plugin.Episode(observations=frames, actions=np.array(actions), rewards=frames[1:, 2], terminated=ended)


def fitted(task, episodes, steps):
    torch.manual_seed(0)
    context = kit.TrainContext(task=task, config=None, device=CPU, seed=0, _dataset=None, _load_agent=None)
    fit = kit.WorldFit(kit.WorldModel(task, 32), episodes, context, batch=128, lr=0.02, held_out=20)
    for step in range(steps):
        fit.update(step, steps)
    return fit.model.requires_grad_(False)


def test_it_learns_the_steps_the_reward_and_the_end_of_cartpole():
    task, data = replace(task_of("cartpole-1"), terminates=None), [*played("CartPole-v1", 200)]
    model, errors, mistakes = fitted(task, data, 400), [], 0
    for episode in played("CartPole-v1", 50, seed=1_000):
        frames = torch.tensor(episode.observations)
        predicted = model(frames[:-1], kit.output_of(torch.tensor(episode.actions), task))
        errors.append(predicted.observation - frames[1:])
        assert predicted.reward.numpy() == pytest.approx(episode.rewards, abs=0.01)
        mistakes += int((model.terminates(frames) != (torch.arange(len(frames)) == len(frames) - 1)).sum())
    error = torch.cat(errors).square().mean(0).sqrt()
    assert (error < 0.02 * model.step_std).all() and mistakes <= 5
    assert ((error / 3 < model.error) & (model.error < 3 * error)).all()
    assert model.transitions == sum(len(each.rewards) for each in data)
    assert model.starts.abs().max() <= 0.05 and model.starts.std() == pytest.approx(0.1 / 12**0.5, rel=0.1)
    assert model.high.numpy() == pytest.approx(np.concatenate([each.observations for each in data]).max(0))


@pytest.mark.parametrize("name", ["cartpole-1", "hopper", "walker2d", "halfcheetah", "ant"])
def test_a_bundled_rule_ends_episodes_where_gymnasium_does(name):
    task = task_of(name)
    for episode in played(task.env_id, 3):
        ends = task.terminates(torch.tensor(episode.observations)).tolist()
        assert ends == [False] * len(episode.rewards) + [episode.terminated]


@pytest.mark.parametrize("count", [4, 6])
def test_thin_data_is_refused(count):
    with pytest.raises(InputError, match=f"too thin to model CartPole-v1: it has .* in {count} episodes"):
        fitted(task_of("cartpole-1"), [*played("CartPole-v1", count)], 1)
