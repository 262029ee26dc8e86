import dataclasses

import pytest
import torch

from helpers import score, task_of
from robustbench_rl import kit
from robustbench_rl_plugins.attacks import search


class Wavy(kit.Policy):
    """Has many local optima, and notes the size of each batch."""

    def __init__(self):
        super().__init__()
        self.batches = []

    def __deepcopy__(self, memo):
        return self

    def act(self, observation, context):
        self.batches.append(len(observation))
        return (40 * observation).sin()

    def q(self, observation, action):
        return action + observation


@pytest.mark.parametrize("attack", ["mad:eps=0.1", "minq:eps=0.1", "minq:eps=0.1,state=true"])
@pytest.mark.parametrize("candidates", [31, 32, 33, 100])
@pytest.mark.parametrize("defense", ["ema", "smoothing:sigma=0.01"])
def test_a_search_in_chunks_finds_what_one_batch_does(monkeypatch, attack, candidates, defense):
    task, policy = dataclasses.replace(task_of("point"), horizon=3, shard_size=8), Wavy()
    options = {"task": task, "defense": defense, "attack": f"{attack},candidates={candidates}", "episodes": 5}
    whole = score(agent=Wavy(), **options)
    monkeypatch.setattr(search, "CHUNK_NUMBERS", 1)
    assert score(agent=policy, **options).returns == pytest.approx(whole.returns, abs=1e-5)
    assert max(policy.batches) <= 32 * 5


def test_the_most_candidates_on_cartpole_never_make_a_large_batch():
    task, policy = dataclasses.replace(task_of("cartpole-1"), horizon=1), Wavy()
    score(task=task, agent=lambda x: policy.act(x[:, :2], None), attack="mad:eps=0.1,candidates=10000", episodes=2)
    assert sum(policy.batches) > 2 * 10_000
    assert max(policy.batches) == 2 * 128


def test_a_tie_between_chunks_goes_to_the_earlier_candidate():
    candidates, gains = torch.arange(8.0).reshape(4, 2, 1), torch.tensor([[0, 0], [5, 1], [5, 0], [1, 2]])
    assert search.best_of(zip(candidates.split(2), gains.split(2), strict=True)).tolist() == [[2], [7]]
