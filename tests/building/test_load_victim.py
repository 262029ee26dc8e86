import numpy as np
import pytest
import torch

import robustbench_rl
from helpers import score


@pytest.mark.parametrize("attack", ["none", "gaussian:eps=0.1,units=std", "pgd:eps=0.1", "bump"])
def test_a_rollout_gives_the_episodes_that_run_scores(attack):
    victim = {"task": "point:frames=2", "agent": "homing", "defense": "smoothing:sigma=0.1+ema"}
    episodes = robustbench_rl.load_victim(**victim, quiet=True).rollout(attack, episodes=6, seed=2)
    expected = score(**victim, attack=attack, episodes=6, seed=2).returns
    assert [episode.rewards.sum() for episode in episodes] == pytest.approx(expected)
    for place, episode in enumerate(episodes):
        assert episode.seed == 2_000_000 + place
        assert np.allclose(np.diff(episode.observations, axis=0), 0.2 * episode.actions.clip(-1, 1))


def test_a_step_takes_a_frame_or_a_batch_and_leaves_its_memory_whole():
    victim = robustbench_rl.load_victim(agent="homing:gain=2", defense="ema")
    frames = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    first, memory = victim.step(frames)
    assert torch.equal(first.action, -2 * frames) and first.output.requires_grad
    assert torch.equal(victim.step(np.array([1.0, 2.0]))[0].action, first.action[0])
    later = [victim.step(torch.zeros(2, 2), memory)[0].action for _ in range(2)]
    assert torch.equal(*later) and later[0].abs().min() > 0
    with pytest.raises(robustbench_rl.InputError, match=r"has shape \(2,\)"):
        victim.step(np.zeros(3))


def test_what_cannot_be_loaded_is_refused():
    with pytest.raises(robustbench_rl.InputError, match="training is off"):
        robustbench_rl.load_victim(agent="drift", train=False)
    with pytest.raises(robustbench_rl.InputError, match="needs 'critic'"):
        robustbench_rl.load_victim(agent="homing").rollout("minq:eps=0.1")
