"""What `run` finds out by itself about a victim, an environment and an attack's noise."""

import dataclasses
import itertools
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import robustbench_rl
import toy_plugins
from helpers import CPU, ROOT, refusal, run, score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.board.flags import MEANINGS
from robustbench_rl.building import build
from robustbench_rl.building.arena import Arena
from robustbench_rl.errors import ComponentError
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Victim
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.store import weights as store
from robustbench_rl_plugins import zoo


def homing(observation):
    return (-3 * observation).clamp(-1, 1)


class Own(kit.Filter):
    """A filter whose `forward` is given as a function of itself, the observation and the context."""

    def __init__(self, function):
        super().__init__()
        self.function, self.last, self.calls, self.seen = function, None, 0, {}

    def forward(self, observation, state, context):
        self.calls += 1
        return self.function(self, observation, context), None


def average(self, x, context):
    fresh = context.step == 0 or self.last is None or self.last.shape != x.shape
    self.last = (x if fresh else self.last.lerp(x, 0.5)).detach()
    return self.last


def careless_average(self, x, context):
    self.last = (x if context.step == 0 else self.last.lerp(x, 0.5)).detach()
    return self.last


def first_frame(self, x, context):
    if context.step == 0:
        self.last = x.detach().mean(0)
    return x - 0.1 * self.last


def held_noise(self, x, context):
    if context.step == 0:
        self.last = context.rng.normal(x.shape)[0]
    return x + 0.1 * self.last


def by_step(self, x, context):
    self.seen[context.step] = x.detach().mean(0)
    return x + 0.1 * self.seen.get(context.step - 1, 0)


def slow_mean(self, x, context):
    self.last = 0.9999 * (self.last or 0) + 0.0001 * float(x.detach().abs().mean())
    return x - self.last


def own_generator(self, x, context):
    self.last = self.last or np.random.default_rng(0)
    return x + 0.1 * self.last.normal()


def rarely(self, x, context):
    self.last = self.last or random.Random(1)
    return x + (self.last.random() < 0.02)


IMPURE = {
    **{each.__name__: each for each in (average, first_frame, held_noise, by_step, slow_mean, own_generator, rarely)},
    "warm_up": lambda self, x, context: x * (self.calls > 10),
    "numpy": lambda self, x, context: x + 0.01 * np.random.normal(),
    "python": lambda self, x, context: x + 0.01 * random.random(),
    "late": lambda self, x, context: x + random.random() * (context.step > 10),
    "clock": lambda self, x, context: x + time.perf_counter_ns() % 1009 / 1009,
}


def failure(**options):
    (result,) = run(**{"task": "point", "attack": "none"} | options)
    assert (result.status, result.returns) == ("failed", None)
    return result.reason


@pytest.mark.parametrize("attack", ["none", "mad:eps=0.1"])
@pytest.mark.parametrize("name", IMPURE)
def test_an_impure_filter_fails_its_cell_and_is_named(name, attack):
    reason = failure(agent="homing:fault=noise", defense=Own(IMPURE[name]), attack=attack)
    assert reason.startswith("the filter Own") and "state that forward returns" in reason and "context.rng" in reason


@pytest.mark.parametrize("episodes", [1, 4])
def test_the_impure_part_of_a_chain_is_the_one_named(episodes):
    class Doubling(kit.Filter):
        def forward(self, observation, state, context):
            return observation.mul_(2), None

    victim = Victim(task_of("point"), kit.FunctionPolicy(homing), [Doubling(), Own(average), Doubling()])
    with pytest.raises(ComponentError, match=r"^the filter Own"):
        rollout(victim, seed=0, shard=0, episodes=episodes, device=CPU, audit=Audit(victim))


def test_hidden_state_that_ends_in_a_shape_error_is_still_named():
    class Quitters(toy_plugins.Points):
        def step(self, slots, actions):
            observations, rewards, _, truncated = super().step(slots, actions)
            self.steps = getattr(self, "steps", 0) + 1
            return observations, rewards, (slots == 0) & (self.steps == 3), truncated

    task = dataclasses.replace(task_of("point"), make_envs=Quitters)
    assert "hidden state" in failure(task=task, agent=homing, defense=Own(careless_average))


@pytest.mark.parametrize("alike", [1, 3])
def test_noise_that_waits_in_the_state_is_found_although_its_first_draws_are_alike(alike):
    draws = itertools.chain([0.9] * alike, itertools.repeat(-0.9))

    class Delayed(kit.RecurrentPolicy):
        def step(self, observation, state, context):
            state = torch.full_like(observation, next(draws)) if state is None else state
            return homing(observation + state * (context.step > 2)), state

    assert failure(agent=Delayed()).startswith("the policy Delayed")


REMEMBERS = """
import random
import torch

class Remembers(torch.nn.Module):
    last = 0
    def forward(self, x):
        change, self.last = x - self.last, x.detach().mean(0)
        return change

class Counts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, x):
        self.calls += 1
        return -x + torch.randn_like(x)

remembers = lambda *spaces: Remembers()
unseeded = lambda *spaces: lambda x: x + random.random()
counts = lambda *spaces: Counts()
"""


@pytest.fixture
def policies():
    Path("own.py").write_text(REMEMBERS)
    names = {}
    exec(REMEMBERS, names)
    return names


@pytest.mark.parametrize("name", ["remembers", "unseeded"])
def test_an_impure_policy_is_refused_from_a_file_and_fails_live(name, policies):
    assert "kit.RecurrentPolicy" in refusal(f"run --task point --agent python:factory=own.py:{name}")
    assert not Path("results").exists()
    assert "kit.RecurrentPolicy" in failure(agent=policies[name]())


def test_a_trial_leaves_a_counter_as_one_call_does(policies):
    """The buffers are hashed, to tell whether a stored result still holds."""
    policy = kit.FunctionPolicy(policies["counts"]())
    kit.try_policy(policy, task_of("point"))
    assert policy.function.calls == 1
    assert score(task="point", agent="python:factory=own.py:counts").returns


def test_no_attack_is_trained_against_an_impure_victim(monkeypatch):
    monkeypatch.setattr("robustbench_rl.building.attack_training.fit", pytest.fail)
    for attack in ("bump", "best"):
        assert "the filter Own" in failure(agent="homing", defense=Own(average), attack=attack)


def cached(self, x, context):
    return x + self.seen.setdefault(x.shape, torch.ones_like(x))


def picky(self, x, context):
    assert x.abs().max() <= 1
    return x


class Scratch(kit.Filter):
    """Its state has a part that is never read, and a part that is no tensor. It writes to all of its arguments."""

    def forward(self, observation, state, context):
        state = state or {"sum": torch.zeros_like(observation), "junk": torch.tensor(random.random()), "count": [0]}
        state["sum"] += observation + context.last_action.mul_(2)
        state["count"][0] += 1
        return observation.add_(0.1 * state["sum"] / state["count"][0]), state


@pytest.mark.parametrize(
    "make",
    [
        lambda: Own(cached),
        lambda: Own(picky),
        lambda: Own(lambda self, x, context: x * (1 + 1e-7 * (self.calls > 20))),
        lambda: Own(lambda self, x, context: x + context.rng.normal(x.shape) + torch.randn_like(x)),
        Scratch,
    ],
)
def test_harmless_state_passes_and_an_audit_changes_no_return(make):
    outcomes = []
    for audited in (False, True):
        victim, before = Victim(task_of("point"), kit.FunctionPolicy(homing), [make()]), torch.get_rng_state()
        audit = Audit(victim) if audited else None
        outcomes.append(rollout(victim, seed=0, shard=0, episodes=4, device=CPU, audit=audit))
        assert torch.equal(before, torch.get_rng_state())
    assert outcomes[0] == outcomes[1]


def test_a_victim_that_mixes_its_rows_is_not_taken_for_one_with_hidden_state():
    mixing = Own(lambda self, x, context: x - x.mean(0) + torch.randn_like(x))
    assert score(agent="homing", defense=mixing, attack="none").status == "ok"


def test_actions_that_are_ruled_out_pass():
    task = dataclasses.replace(
        task_of("point"), make_envs=toy_plugins.Hoppers, action_space=gymnasium.spaces.Discrete(4)
    )
    assert score(task=task, agent=lambda x: torch.cat([x, x - torch.inf], 1)).flags == []


class RandomStart(toy_plugins.Points):
    def reset(self, slots, seeds):
        return super().reset(slots, np.random.randint(10**9, size=len(slots)))


class Gusts(toy_plugins.Points):
    def step(self, slots, actions):
        return super().step(slots, actions + np.random.normal(size=actions.shape))


class Tips(toy_plugins.Points):
    def step(self, slots, actions):
        observations, rewards, *ends = super().step(slots, actions)
        return observations, rewards + np.random.normal(size=len(slots)), *ends


class ClipsInPlace(toy_plugins.Points):
    def step(self, slots, actions):
        return super().step(slots, np.clip(actions, -1, 1, out=actions))


@pytest.mark.parametrize("envs", [RandomStart, Gusts, Tips])
def test_an_unseeded_environment_is_flagged_and_warned_of(envs, capsys):
    result = score(task=dataclasses.replace(task_of("point"), make_envs=envs), agent=homing)
    assert result.flags == ["unseeded-environment"] and result.flags[0] in MEANINGS
    assert "not paired" in capsys.readouterr().err


def test_an_environment_with_seeded_noise_is_not_flagged(capsys):
    assert score(task="gym:id=toy_plugins:Lopsided-v0", agent=lambda x: x[:, :2].sigmoid() / 2).flags == []
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("action", "flagged"),
    [([-1, 0], False), ([3.000001, 0.5], False), ([3.01, 0], True), ([0, -0.01], True), ([0, 0.6], True)],
)
def test_actions_are_held_to_each_dimensions_bounds(action, flagged):
    task = dataclasses.replace(task_of("gym:id=toy_plugins:Lopsided-v0"), clips_actions=False)
    result = score(task=task, agent=lambda x: torch.tensor(action).expand(len(x), 2))
    assert result.flags == ["actions-out-of-bounds"] * flagged


def test_one_stray_action_in_a_later_shard_is_seen_before_the_environment_clips_it():
    class Stray(kit.Policy):
        def act(self, observation, context):
            return homing(observation) + 3 * (len(observation) == 3 and context.step == 7)

    task = dataclasses.replace(task_of("point"), make_envs=ClipsInPlace)
    assert score(task=task, agent=Stray(), episodes=7).flags == ["actions-out-of-bounds"]


def verdict(noise, seed, episodes=20, eps=0.1):
    """On an attack that declares Gaussian noise of `eps`, and adds `noise` times 0.1."""

    class Noisy(kit.Attack):
        def perturb(self, observation, context):
            return observation + 0.1 * noise(observation.shape, context)

    victim = Victim(dataclasses.replace(task_of("point"), shard_size=episodes), kit.FunctionPolicy(homing))
    adversary = Adversary(attack=Noisy(), threat=plugin.Threat(kind="gaussian", eps=eps))
    try:
        flags = rollout(victim, adversary, seed=seed, shard=0, episodes=episodes, device=CPU).flags
    except ComponentError as error:
        assert "declares Gaussian noise" in str(error)
        return "failed"
    return {frozenset(): "ok", frozenset({"noise-above-threat"}): "flagged"}[frozenset(flags)]


def spikes(shape, context):
    return 10.0 * (context.rng.uniform(shape) < 0.01)


@pytest.mark.parametrize("episodes", [1, 20])
@pytest.mark.parametrize(
    "noise",
    [
        lambda shape, context: context.rng.normal(shape),
        lambda shape, context: context.episode_rng.normal(shape),
        lambda shape, context: context.episode_rng.normal((shape[0], 1)),
    ],
)
def test_gaussian_noise_passes_however_it_is_correlated(noise, episodes):
    assert {verdict(noise, seed, episodes) for seed in range(20)} == {"ok"}


@pytest.mark.parametrize(
    ("noise", "options", "expected"),
    [
        (lambda shape, context: 10, {}, "failed"),
        (lambda shape, context: 10, {"episodes": 1}, "failed"),
        (lambda shape, context: torch.tensor([0, 10]), {}, "failed"),
        (lambda shape, context: 4 * context.rng.normal(shape), {}, "failed"),
        (lambda shape, context: 0.01, {"eps": 0}, "failed"),
        (lambda shape, context: 5, {"episodes": 1}, "flagged"),
        (lambda shape, context: 2, {}, "flagged"),
        (lambda shape, context: 1.5 * context.rng.normal(shape), {}, "flagged"),
        (spikes, {}, "ok"),  # heavy tails, of the declared size
        (lambda shape, context: 1e-7 * context.rng.normal(shape), {"eps": 1e-8}, "ok"),  # all of it rounding
    ],
)
def test_noise_above_its_declared_size_is_flagged_or_fails(noise, options, expected):
    assert {verdict(noise, seed, **options) for seed in range(3)} == {expected}


@pytest.mark.slow
def test_nothing_that_is_published_is_refused_or_flagged():
    published = [each for each in robustbench_rl.load_results(ROOT / "leaderboards") if each.returns]
    catalog, audited = Catalog(), set()
    bundled = [*map(store.Weights.open, store.folders([Path(zoo.__file__).parent]))]
    published = [each for each in published if "kitchen" not in each.task]  # it builds only on an older mujoco
    bundled = [each for each in bundled if "kitchen" not in each.card.task]
    filters = {(each.card.task, "cql", each.card.defense) for each in bundled if not each.card.agent}
    for task, agent, defense in sorted({(each.task, each.agent, each.defense) for each in published} | filters):
        spec = catalog.victim(catalog.tasks(task)[0], agent, defense)
        weights = {training.key: training.find() for training in spec.trainings}
        if not all(weights.values()):  # a result may be published without its weights
            continue
        victim, (attack,) = build.victim(spec, weights, CPU), catalog.attacks("gaussian:eps=0.1", spec.task.built)
        arena = Arena(victim=victim, threat=attack.plugin.threat(attack.config), protocol="paper", device=CPU)
        options = {"seed": 0, "shard": 0, "episodes": 2, "device": CPU, "horizon": 5}
        outcome = rollout(victim, arena.adversary(attack, None), **options, audit=Audit(victim))
        assert not outcome.flags, (task, agent, defense)
        audited |= {each.sha256 for each in weights.values()}  # a round that adds nothing keeps the same weights
    assert audited == {each.sha256 for each in bundled if not each.card.target}  # the rest are attacks
