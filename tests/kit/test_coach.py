"""A stranger's coach, written with public names alone, under each agent that offers coaching."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import robustbench_rl
import toy_plugins
from helpers import CPU, run, score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.building.assets import Assets
from robustbench_rl.errors import ComponentError
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.training import checkpoint

BRIEF = "hidden=16,envs=4,validations=1,validation_episodes=2"
AGENTS = {
    "ppo": f"ppo:{BRIEF},gather=25,batch=50,epochs=2,lr=0.01,steps=20",
    "sac": f"sac:{BRIEF},warmup=50,batch=32,lr=0.01,actor_every=1,standardize=false,steps=60",
    "dqn": f"dqn:{BRIEF},warmup=50,batch=32,lr=0.01,burst=1,n_step=1,steps=60",
}
each_agent = pytest.mark.parametrize("agent", AGENTS)


class Counters(toy_plugins.Points):
    """The frame is the step's number and the slot's. Slot i ends after i + 3 steps, and each step pays 2."""

    def reset(self, slots, seeds):
        self.x[slots] = np.stack([0 * slots, slots], 1)
        return self.x[slots]

    def step(self, slots, actions):
        self.x[slots, 0] += 1
        return self.x[slots], np.full(len(slots), 2.0), self.x[slots, 0] >= slots + 3, np.zeros(len(slots), bool)


def setting(agent, **changes):
    discrete = {"make_envs": toy_plugins.Hoppers, "action_space": Discrete(4)} if agent == "dqn" else {}
    return dataclasses.replace(task_of("point"), **discrete | changes)


def defense(coach, **fields):
    return plugin.DefensePlugin(name="coached", agent_trainer=plugin.Trainer(coach=coach), **fields)


def learner_of(agent, coach, **changes):
    catalog = Catalog()
    (task,) = catalog.tasks(setting(agent, **changes))
    (training,) = catalog.victim(task, AGENTS[agent], defense(coach) if coach else "none").trainings
    return Assets(reporter=Reporter(True), device=CPU).learner(training, None, Counter())


def updated(learner, count):
    for step in range(count):
        learner.update(step)
    return learner


@each_agent
@pytest.mark.parametrize("frames", [1, 2])
def test_a_coach_that_does_nothing_changes_no_weight(agent, frames):
    plain, coached = (updated(learner_of(agent, each, frames=frames), 4).model for each in (None, kit.Coach))
    assert all(map(torch.equal, plain.state_dict().values(), coached.state_dict().values()))


@each_agent
def test_a_penalty_is_minimised(agent):
    class Pulling(kit.Coach):
        def penalty(self, lesson):
            assert torch.allclose(lesson.policy(lesson.observation), lesson.output, atol=1e-5)
            return 100 * (lesson.output - 0.5).square().mean()

    victim = robustbench_rl.load_victim(task=setting(agent), agent=AGENTS[agent], defense=defense(Pulling))
    output = victim.step(torch.tensor([[0.5, 0.5], [-0.5, 0.2]]))[0].output
    assert torch.allclose(output, torch.tensor(0.5), atol=0.15)


@each_agent
def test_each_frame_is_perturbed_once_before_it_is_stacked_and_returns_are_reported(agent):
    stacks, returns = [], set()

    class Shifting(kit.Coach):
        def perturb(self, scene, step):
            assert scene.observation.tolist() == [[now, slot] for slot, now in enumerate(step.tolist())]
            assert len(scene.policy(scene.observation)) == 4
            return scene.observation + 0.25

        def episodes_ended(self, envs, earned):
            returns.update(zip(envs.tolist(), earned.tolist(), strict=True))

        def penalty(self, lesson):
            stacks.append(lesson.observation - 0.25)
            return 0.0

    updated(learner_of(agent, Shifting, make_envs=Counters, frames=2, horizon=5), 3)
    older, slot, newer, same = torch.cat(stacks).T
    assert set(newer.tolist()) == {0, 1, 2, 3, 4} and set(slot.tolist()) == {0, 1, 2, 3}
    assert torch.equal(older, (newer - 1).clamp_min(0)) and torch.equal(slot, same)
    assert returns == {(0, 6), (1, 8), (2, 10), (3, 10)}


@each_agent
def test_a_checkpoint_holds_the_coach(agent):
    class Counting(kit.Coach):
        def __init__(self, context):
            super().__init__(context)
            self.count, self.layer = torch.zeros(()), torch.nn.Linear(1, 1)
            coaches.append(self)

        def penalty(self, lesson):
            self.count += 1
            self.layer.bias.detach().fill_(7)
            return 0.0

    coaches = []
    checkpoint.save(Path("saved"), updated(learner_of(agent, Counting), 2), checkpoint.History(), CPU)
    checkpoint.restore(Path("saved"), resumed := learner_of(agent, Counting), CPU)
    assert coaches[1].count == coaches[0].count > 0 and coaches[1].layer.bias == 7
    assert all(loss.isfinite() for loss in resumed.update(2).values())


def test_a_coach_can_cut_episodes_short():
    class Cutting(kit.Coach):
        def interrupts(self):
            return torch.tensor([False, False, False, True])

    practice = learner_of("ppo", Cutting, make_envs=Counters).practice
    for step in range(2):
        practice.observe(lambda stacks: kit.Scene(observation=stacks, policy=None))
        _, terminated, ended = practice.step(torch.zeros(4, 2))
        assert ended.tolist() == [0, 0, 0, 1] and not terminated.any()
        assert practice.true[:, 0].tolist() == [step + 1] * 3 + [0]


def test_a_coach_can_challenge_the_agent_and_be_satisfied(ladder_alone, monkeypatch):
    class Examining(kit.Coach):
        def starting_policy(self):
            found.extend(self.context.challenge("best:eps=0.5,members=bump"))
            self.satisfied = True
            return self.context.load_agent()

    monkeypatch.setattr("robustbench_rl.plugin.task.LADDER", (0.5,))
    found, options = [], {"task": "point", "agent": AGENTS["ppo"], "quiet": True}
    examined = plugin.DefensePlugin(name="examined", agent_trainer=plugin.Trainer(coach=Examining))
    before, after = robustbench_rl.train(**options), robustbench_rl.train(**options, defense=examined)
    assert (after.card.steps, after.sha256) == (0, before.sha256)
    assert found and all(rival.spec.startswith("bump") and rival.kept < 1 for rival in found)


@each_agent
def test_training_can_carry_on_from_the_undefended_agent(agent):
    class Resuming(kit.Coach):
        def starting_policy(self):
            return self.context.load_agent()

    options = {"task": setting(agent), "agent": AGENTS[agent], "quiet": True}
    one_update = plugin.DefensePlugin(name="more", agent_trainer=plugin.Trainer(coach=Resuming, share=lambda _: 0.001))
    before, after = robustbench_rl.train(**options), robustbench_rl.train(**options, defense=one_update)
    assert after.card.steps == 1 and after.card.budget["teacher_steps"] == before.card.steps
    changes = [(after.tensors()[name] - value).abs().max() for name, value in before.tensors().items() if value.ndim]
    assert 0 < max(changes) < 0.05


def test_ppo_carries_on_at_a_tenth_of_its_rate():
    """Adam's first step moves each weight by the learning rate."""

    class Resuming(kit.Coach):
        def starting_policy(self):
            return self.context.load_agent()

    options = {"task": setting("ppo"), "agent": f"ppo:{BRIEF},gather=25,batch=100,epochs=1,lr=0.01,steps=1"}
    more = plugin.DefensePlugin(name="more", agent_trainer=plugin.Trainer(coach=Resuming))
    before, after = (robustbench_rl.train(**options, defense=each, quiet=True).tensors() for each in ("none", more))
    moved = max((after[name] - value).abs().max().item() for name, value in before.items() if name.startswith("actor"))
    assert moved == pytest.approx(0.001, rel=0.01)


def test_the_coach_knows_the_progress_and_says_which_checkpoints_may_be_kept():
    class Late(kit.Coach):
        keep_from = 0.5

        def review(self, segment):
            progress.append(float(self.progress))
            return segment.advantage

    progress, agent = [], "ppo:steps=8,validations=2,envs=2,gather=4"
    assert list(robustbench_rl.train(task="point", agent=agent, defense=defense(Late)).card.validations) == [6, 8]
    assert progress == [step / 8 for step in range(8)]


def test_the_critic_reads_what_is_privileged():
    """Only the coach knows which environments are paid, so only with its help can the advantages vanish."""

    class Unequal(toy_plugins.Signs):
        def step(self, slots, actions):
            return self.x[slots], slots % 2 * 1.0, np.ones(len(slots), bool), np.zeros(len(slots), bool)

    class Silent(kit.Coach):
        def review(self, segment):
            errors[type(self)] = segment.advantage.abs().mean() / segment.reward.max()
            return segment.advantage

    class Telling(Silent):
        def privileged(self, observation):
            return (torch.arange(len(observation)) % 2)[:, None].float()

    errors = {}
    for coach in (Silent, Telling):
        updated(learner_of("ppo", coach, make_envs=Unequal), 19)
    assert errors[Telling] < 0.1 and errors[Silent] == pytest.approx(0.5)


def test_the_advantages_that_a_review_returns_are_followed():
    class Rightwards(kit.Coach):
        def review(self, segment):
            return segment.action[..., 0]

    model = updated(learner_of("ppo", Rightwards), 10).model
    assert model.output(torch.tensor([[0.9, 0.0]]), torch.zeros(1, 0))[0, 0] > 0.5  # away from the reward


def test_a_segment_is_cut_into_episodes():
    ended = torch.tensor([[0, 0, 1], [1, 0, 0], [0, 0, 0], [0, 1, 0]]).bool()
    terminated, values = ended & torch.tensor([True, True, False]), torch.arange(12).view(4, 3)
    unused = dict.fromkeys(["observation", "action", "reward", "advantage", "gamma", "scene"])
    segment = kit.Segment(ended=ended, terminated=terminated, **unused)
    columns, lengths, finished = segment.by_episode(values)
    pieces = [column[:length].tolist() for column, length in zip(columns.T, lengths, strict=True)]
    assert pieces == [[0, 3], [6, 9], [1, 4, 7, 10], [2], [5, 8, 11]]
    assert finished.tolist() == [True, False, True, False, False]
    some = segment.by_episode(values[:, 1:2], envs=slice(1, 2))
    assert [each.tolist() for each in some] == [[[1], [4], [7], [10]], [4], [True]]


def test_the_ball_spares_what_the_task_protects_in_every_frame():
    layout = Dict({"a": Box(-1, 1, (1,)), "b": Box(-1, 1, (1,))})
    coach = learner_of("ppo", kit.Coach, observation_layout=layout, attackable_keys=("b",), frames=2).coach
    scene = kit.Scene(observation=torch.zeros(1, 4), policy=None, obs_std=torch.tensor([3.0, 4.0]))
    assert coach.ball(scene, 0.5).at(torch.ones(4)).tolist() == [[0, 0.5, 0, 0.5]]
    assert coach.ball(scene, 0.5, "policy-std").at(torch.ones(4)).tolist() == [[0, 2, 0, 2]]


def test_a_defense_sets_defaults_that_the_agents_own_keys_beat():
    remembering = defense(kit.Coach, agent_defaults=lambda context: {"memory": "averages", "hidden": 5})
    options = {"task": "point", "agent": "ppo:steps=1,envs=2,gather=4,hidden=7", "defense": remembering}
    keys = robustbench_rl.train(**options, quiet=True).card.configs["agent"]
    assert (keys["memory"], keys["hidden"]) == ("averages", 7)
    assert isinstance(robustbench_rl.load_victim(**options, train=False).policy, kit.RecurrentPolicy)
    assert score(**options, train=False).agent == "ppo:envs=2,gather=4,hidden=7,steps=1"


def test_an_agents_key_beats_the_defenses_default_even_at_its_usual_value():
    agent = "ppo:envs=2,gather=4,memory=none,steps=1"
    trained = robustbench_rl.train(task="point", agent=agent, defense="league", quiet=True)
    assert trained.card.configs["agent"]["memory"] == "none"
    assert score(task="point", agent=agent, defense="league", train=False).agent == agent
    assert score(task="point", agent=agent).agent == "ppo:envs=2,gather=4,steps=1"


@pytest.mark.parametrize(
    ("task", "agent", "spec", "need"),
    [
        ("point", "cql", defense(kit.Coach), "coaching"),
        ("point", "sac", "radial", "interval-bounds"),
        ("point", "sac", "atla:preset=paper", "policy-gradient"),
        ("cartpole-1", "ppo", "sa-dqn", "dqn-training"),
        ("cartpole-1", "ppo", "wocar", "continuous-actions"),
        ("cartpole-1", "dqn", "radial:units=policy-std", "obs-std"),
    ],
)
def test_a_defense_that_does_not_suit_is_skipped_with_the_reason(task, agent, spec, need):
    (result,) = run(task=task, agent=agent, defense=spec, attack="none")
    assert result.status == "skipped" and need in result.reason


def test_mistakes_are_named():
    class Flat(kit.Coach):
        def perturb(self, scene, step):
            return scene.observation[0]

    with pytest.raises(ComponentError, match=r"frames of shape \(4, 2\)"):
        learner_of("ppo", Flat).update(0)
    with pytest.raises(ComponentError, match=r"not a kit\.Coach"):
        learner_of("ppo", lambda context: object())
    with pytest.raises(TypeError, match="a learner or a coach"):
        plugin.Trainer()
