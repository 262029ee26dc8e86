"""Choices in several parts, masks and categories, against closed forms and Gymnasium played by hand."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.wrappers import FilterObservation, TransformAction

import robustbench_rl
from helpers import Recorder, run, score, task_of
from robustbench_rl import InputError, kit

ROUNDS = 6


class Signs(gymnasium.Env):
    """Each round shows three numbers of size 0.1. The reward is the share of the action that `wanted` gets right."""

    observation_space = Box(-1, 1, (3,))

    def __init__(self, actions, wanted):
        self.action_space, self.wanted = actions, wanted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show(), {}

    def show(self):
        self.numbers = self.np_random.choice(np.float32([-0.1, 0.1]), 3)
        return self.numbers

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.round = float(np.mean(action == self.wanted(self.numbers > 0))), self.round + 1
        return self.show(), reward, self.round == ROUNDS, False, {}


class Forbidding(Signs):
    """Option 0 is forbidden in odd rounds, and costs 100 then."""

    def action_masks(self):
        return np.arange(np.sum(getattr(self.action_space, "nvec", 3))) >= self.round % 2

    def step(self, action):
        cost = 100 * (self.round % 2 and np.ravel(action)[0] == 0)
        seen, reward, *rest = super().step(action)
        return seen, reward - cost, *rest


class Showing(Signs):
    def __init__(self, **others):
        super().__init__(Discrete(2), lambda up: up[0])
        self.others = {key: value for key, (_, value) in others.items()}
        self.observation_space = Dict(numbers=Signs.observation_space, **{key: each[0] for key, each in others.items()})

    def show(self):
        return {"numbers": super().show(), **self.others}


def two_parts(x):
    """Scores for MultiDiscrete([3, 2]), whose choices are the signs of the first two numbers."""
    return torch.stack([-x[:, 0], x[:, 0], x[:, 2] - 9, -x[:, 1], x[:, 1]], 1)


def multi(kind=Signs):
    return kind(MultiDiscrete([3, 2]), lambda up: up[:2])


def bits():
    return Signs(MultiBinary(3), lambda up: up)


def returns(task, agent, attack="none"):
    return score(task=task, agent=agent, attack=attack, episodes=3).returns


@pytest.mark.parametrize(
    ("env", "policy"),
    [
        (multi(), two_parts),
        (multi(), lambda x: (x[:, :2] > 0).long()),
        (Signs(MultiDiscrete([[3], [2]], start=[[-1], [5]]), lambda up: up[:2, None] + [[-1], [5]]), two_parts),
        (bits(), lambda x: x),
        (bits(), lambda x: x.numpy() > 0),
        (Signs(MultiBinary([1, 3]), lambda up: up[None]), kit.bit_scores),
        (Signs(Discrete(3, start=-1), lambda up: up[0] - 1), lambda x: two_parts(x)[:, :3]),
        (Signs(Box(0, 1, (3, 1)), lambda up: up[:, None]), lambda x: 50 * x),
    ],
)
def test_a_policy_that_reads_the_signs_wins_every_round(env, policy):
    assert returns(env, policy) == [ROUNDS] * 3


@pytest.mark.parametrize("attack", ["pgd", "apgd", "pgd:unmask=true"])
@pytest.mark.parametrize(("env", "policy"), [(multi(), two_parts), (bits(), torch.nn.Identity())])
def test_gradients_turn_every_part_once_the_budget_passes_the_numbers(env, policy, attack):
    spec = attack + (",eps=" if ":" in attack else ":eps=")
    assert returns(env, policy, f"{spec}0.09") == [ROUNDS] * 3
    assert returns(env, policy, f"{spec}0.2") == [0] * 3


def test_a_search_turns_every_part_of_a_policy_with_no_gradient():
    assert returns(multi(), lambda x: (x[:, :2] > 0).long(), "mad:eps=1,candidates=200") == [0] * 3


def test_probabilities_are_not_taken_for_logits():
    (result,) = run(task=bits(), agent=torch.sigmoid, attack="none", episodes=1)
    assert result.status == "failed" and "before the sigmoid" in result.reason


def test_a_library_that_ignores_start_sends_its_index_as_it_is():
    class Bare(kit.FunctionPolicy):
        heeds_starts = False

    for start, first in ((-1, 0), (1, 1)):
        env = Signs(Discrete(3, start=start), lambda up, first=first: up[0] + first)
        result = score(task=env, agent=Bare(lambda x, first=first: two_parts(x)[:, :3].roll(first, 1)), episodes=3)
        assert (result.returns, result.flags) == ([ROUNDS] * 3, [])


@pytest.mark.parametrize("attack", ["none", "gaussian:eps=1", "mad:eps=1", "pgd:eps=1", "apgd:eps=1"])
def test_a_masked_action_is_never_taken(attack):
    one = Forbidding(Discrete(3), lambda up: up[0])
    for env, policy in ((multi(Forbidding), two_parts), (one, lambda x: two_parts(x)[:, :3]), (one, "random")):
        if policy != "random" or "pgd" not in attack:
            result = score(task=env, agent=policy, attack=attack, episodes=3)
            assert min(result.returns) >= 0 and not result.flags


def test_a_choice_that_the_mask_forbids_is_not_replaced_by_another():
    class Unaware(kit.FunctionPolicy):
        heeds_masks = False

    env = Forbidding(Discrete(3), lambda up: 1)
    for policy in (lambda x: torch.zeros(len(x)), Unaware(lambda x: torch.eye(3)[[0] * len(x)])):
        (result,) = run(task=env, agent=policy, attack="none", episodes=1)
        assert result.status == "failed" and "masks=false" in result.reason
    assert returns(env, lambda x, action_masks: action_masks.long().argmax(1)) == [ROUNDS / 2] * 3


@pytest.mark.parametrize("masks", [True, False])
def test_a_table_plays_taxi_as_in_gymnasiums_own_loop(masks):
    name = max(each for each in gymnasium.registry if each.startswith("Taxi"))
    table, expected = np.random.default_rng(0).random((500, 6), np.float32), []
    for seed in range(3):
        env, total = gymnasium.make(name), 0
        state, info = env.reset(seed=seed)
        for _ in range(15):
            state, reward, *_, info = env.step(int((table[state] * (info["action_mask"] if masks else 1)).argmax()))
            total += reward
        expected.append(total)
    task = f"gym:id={name},horizon=15,masks={masks}"
    assert returns(task, lambda x: x @ torch.from_numpy(table)) == expected
    assert (expected == [-15] * 3) == masks


def test_categories_arrive_one_hot():
    seen = Recorder()
    env = gymnasium.wrappers.TransformObservation(multi(), lambda x: np.array([2, 0]), MultiDiscrete([3, 2]))
    returns(env, lambda x: seen(x, None, None)[0])
    assert seen.log[-1][0][0].tolist() == [0, 0, 1, 1, 0]
    assert task_of("gym:id=Blackjack-v1").observation_space.shape == (32 + 11 + 2,)


def test_no_attack_changes_a_category_or_a_mask():
    env, seen = Showing(phase=(Discrete(2), 1), action_mask=(Box(0, 1, (2,)), np.float32([0, 1]))), Recorder()
    score(task=env, agent="random", defense=seen, attack="gaussian:eps=1", episodes=2)
    frames = torch.cat([each for each, _ in seen.log[-ROUNDS:]])
    assert (frames[:, 3:] == torch.tensor([0, 1, 0, 1])).all() and (frames[:, :3].abs() != 0.1).all()
    assert seen.log[-1][1].action_mask.tolist() == [[False, True]] * 2
    env.attackable = ["phase"]
    with pytest.raises(InputError, match="'phase' holds categories"):
        returns(env, "random")


@pytest.mark.parametrize(
    ("asked", "need"),
    [
        ({"task": "gym:id=FrozenLake-v1", "attack": "gaussian:eps=0.1"}, "numeric-observations"),
        ({"task": "gym:id=FrozenLake-v1", "attack": "auto:eps=0.1"}, "numeric-observations"),
        ({"task": "gym:id=FrozenLake-v1", "defense": "smoothing:sigma=1"}, "numeric-observations"),
        ({"task": multi(), "agent": "ppo"}, "discrete-or-continuous-actions"),
        ({"task": bits(), "attack": "rs:eps=0.1"}, "discrete-or-continuous-actions"),
        ({"task": Forbidding(Discrete(3), min), "agent": "dqn"}, "unmasked-actions"),
    ],
)
def test_what_makes_no_sense_is_skipped_with_its_need(asked, need):
    (result,) = run(**{"agent": "random", "attack": "none"} | asked)
    assert (result.status, result.unmet) == ("skipped", [need])


def test_the_wrapper_that_a_refusal_advises_is_accepted():
    env = Showing(mission=(Space(), "read the signs"))
    with pytest.raises(InputError, match=r"hold 'mission'.*FilterObservation\(env, \['numbers'\]\)"):
        returns(env, "random")
    assert returns(FilterObservation(env, ["numbers"]), lambda x: x[:, 0] > 0) == [ROUNDS] * 3

    env = Signs(Tuple([Discrete(3), Discrete(2)]), lambda up: up[:2])
    with pytest.raises(InputError, match=r"MultiDiscrete.*TransformAction"):
        returns(env, "random")
    assert returns(TransformAction(env, tuple, MultiDiscrete([3, 2])), two_parts) == [ROUNDS] * 3


def test_a_victim_in_another_loop_asks_for_the_mask():
    name = max(each for each in gymnasium.registry if each.startswith("Taxi"))
    victim = robustbench_rl.load_victim(task=f"gym:id={name}", agent="random")
    assert victim.step(np.eye(500)[0], action_mask=np.eye(6)[4])[0].action == 4
    with pytest.raises(InputError, match="action_mask="):
        victim.step(np.eye(500)[0])
