import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import CPU, task_of
from robustbench_rl import kit, plugin

POINT = task_of("point")


def numbered(index, length, terminated):
    """An episode whose frames are (episode, step), whose actions are step + 1, and whose rewards are 2^step."""
    steps = np.arange(length + 1.0)
    return plugin.Episode(
        observations=np.stack([np.full(length + 1, index), steps], 1),
        actions=np.stack([steps[1:]] * 2, 1),
        rewards=2 ** steps[:-1],
        terminated=terminated,
    )


shapes = st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=5).map(lambda x: [*x, (8, True)])


@given(shapes, st.integers(1, 4), st.integers(1, 3))
def test_transitions_match_their_definition(episodes, n_step, frames):
    torch.manual_seed(0)
    task = dataclasses.replace(POINT, frames=frames)
    buffer = kit.ReplayBuffer.from_episodes(task, [numbered(i, *shape) for i, shape in enumerate(episodes)])
    batch = buffer.sample(64, 0.9, n_step)
    for observation, action, reward, following, discount in zip(*vars(batch).values(), strict=True):
        index, step = map(int, observation[-2:])
        length, terminated = episodes[index]
        end = min(step + n_step, length)
        for stack, last in ((observation, step), (following, end)):
            assert stack.view(-1, 2).tolist() == [[index, max(0, t)] for t in range(last - frames + 1, last + 1)]
        assert step < length and action[0] == step + 1
        assert float(reward) == pytest.approx(sum(0.9 ** (t - step) * 2**t for t in range(step, end)))
        assert float(discount) == pytest.approx(0 if terminated and end == length else 0.9 ** (end - step))


@given(shapes, st.booleans())
def test_windows_never_cross_episodes(episodes, starts):
    torch.manual_seed(0)
    buffer = kit.ReplayBuffer.from_episodes(POINT, [numbered(i, *shape) for i, shape in enumerate(episodes)])
    for frames, actions, steps, inside in zip(*vars(buffer.windows(32, 3, 5, starts=starts)).values(), strict=True):
        index, step = map(int, frames[3])
        wanted = np.arange(step - 3, step + 6)
        kept = wanted.clip(0, episodes[index][0])
        assert frames.tolist() == [[index, t] for t in kept]
        assert (actions[:, 0].tolist(), steps.tolist()) == (list(kept), list(wanted))
        assert inside.tolist() == list(wanted == kept)
        assert step == 0 or not starts


def test_online_experience_obeys_the_dynamics_across_resets_wraps_and_restores():
    torch.manual_seed(0)
    task, seeds = task_of("point:frames=2"), []

    class Watched(task.make_envs):
        def reset(self, slots, given):
            seeds.extend(given)
            return super().reset(slots, given)

    def experience():
        watched = dataclasses.replace(task, make_envs=Watched)
        context = kit.TrainContext(task=watched, config=None, device=CPU, seed=0, _dataset=None, _load_agent=None)
        return kit.Experience(context, envs=3, capacity=150)

    first, second = experience(), experience()
    for _ in range(70):
        first.step(lambda stack: -stack[:, :2])
    second.load_state_dict(first.state_dict())
    for _ in range(25):
        second.step(lambda stack: -stack[:, :2])
    batch = second.buffer.sample(2000, 0.9)
    assert torch.equal(batch.action, -batch.observation[:, :2])  # the stack that is sampled is the one that was seen
    assert torch.allclose(batch.next_observation[:, 2:], batch.observation[:, 2:] + 0.2 * batch.action, atol=1e-6)
    assert torch.allclose(batch.reward, -batch.next_observation[:, 2:].abs().sum(1), atol=1e-6)
    assert (batch.discount == 0.9).all()
    assert min(seeds) >= 10**9
