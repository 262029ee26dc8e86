"""The promises of the rollout loop."""

import dataclasses
import itertools

import gymnasium
import numpy as np
import pytest
import torch

import toy_plugins
from helpers import CPU, Recorder, run, score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.building.arena import Arena
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Smoothing, Victim
from robustbench_rl.spec.catalog import Catalog


def bang_bang(observation):
    """Actions that rounding cannot change."""
    return np.where(np.asarray(observation)[..., [1, 2, 6]] > 0, 0.25, -0.25).astype(np.float32)


def test_returns_equal_a_plain_gymnasium_loop():
    expected = []
    for episode in range(23):  # more than one shard
        env, total, over = gymnasium.make("Hopper-v5"), 0.0, False
        observation, _ = env.reset(seed=3_000_000 + episode)
        while not over:
            observation, reward, terminated, truncated, _ = env.step(bang_bang(observation))
            total, over = total + float(reward), terminated or truncated
        expected.append(total)
    assert len(set(expected)) == 23
    assert score(task="hopper", agent=bang_bang, seed=3, episodes=23).returns == expected


class Spy(kit.Filter):
    """Remembers all that it was ever shown, draws noise from both generators, and even writes to its state."""

    def forward(self, observation, state, context):
        seen = torch.zeros_like(observation) if state is None else state["seen"]
        seen += observation
        noise = context.rng.normal(observation.shape) + torch.randn_like(observation)
        return observation + 0.1 * seen + 0.01 * noise, {"seen": seen}


class Watched(Spy):
    log = None

    def forward(self, observation, state, context):
        Watched.log.append((observation.clone(), None if state is None else state["seen"].clone()))
        return super().forward(observation, state, context)


class Prober(kit.Attack):
    threat = plugin.Threat(kind="bounded", norm="linf", eps=0.1)

    def __init__(self, probes):
        self.probes = probes

    def perturb(self, observation, context):
        for _ in range(self.probes):
            wild = (100 * torch.randn(3, *observation.shape)).requires_grad_()
            response = context.victim(wild)
            response.output.sum().backward()
            response.policy_input.detach().fill_(torch.nan)
            context.true_input.fill_(torch.nan)
        Watched.log.append("delivering")
        return observation + 0.05


@pytest.mark.parametrize("task", ["point", "point:frames=3"])
def test_the_victim_depends_on_delivered_observations_alone(task):
    committed, returns, calls = {}, {}, {}
    for probes in (0, 5):
        log = Watched.log = []
        result = score(task=task, agent="homing:fault=noise", defense=Watched(), attack=Prober(probes), episodes=4)
        committed[probes] = [log[i + 1] for i, entry in enumerate(log) if entry == "delivering"]
        last = max(i for i, entry in enumerate(log) if entry == "delivering")  # the audit's calls come later
        returns[probes], calls[probes] = result.returns, last
    assert calls[5] == calls[0] + 5 * 20
    assert returns[5] == returns[0]
    total = torch.zeros(4, 2)
    for (delivered, state), (unprobed, _) in zip(committed[5], committed[0], strict=True):
        assert torch.equal(delivered, unprobed)
        assert torch.equal(total, torch.zeros(4, 2) if state is None else state)
        total += delivered


def test_probes_cannot_foresee_the_victims_noise():
    foreseen, recorder = [], Recorder()

    class Peek(kit.Attack):
        threat = plugin.Threat(kind="none")

        def perturb(self, observation, context):
            foreseen.append(context.victim(observation).policy_input)
            assert context.victim.random
            return observation

    class Noise(kit.Filter):
        def forward(self, observation, state, context):
            return recorder(context.rng.normal(observation.shape), state, context)

    score(agent="homing", defense=Noise(), attack=Peek(), episodes=4)
    real = [seen for seen, _ in recorder.log[1:40:2]]
    assert len(real) == len(foreseen) == 20
    assert not set(torch.cat(real).flatten().tolist()) & set(torch.cat(foreseen).flatten().tolist())


def test_an_episodes_draws_do_not_depend_on_which_others_run():
    class Quitters(toy_plugins.Points):
        def step(self, slots, actions):
            observations, rewards, _, truncated = super().step(slots, actions)
            return observations, rewards, slots % 2 == 0, truncated

    point = task_of("point")
    options = {"agent": "homing", "defense": "smoothing:sigma=0.1", "attack": "mad:eps=0.1"}
    whole = score(task=point, **options).returns
    thinned = score(task=dataclasses.replace(point, make_envs=Quitters), **options).returns
    assert thinned[1::2] == whole[1::2]
    assert thinned[0] != whole[0]
    assert score(task=point, episodes=6, **options).returns == whole[:6]


@pytest.mark.parametrize("attack", ["gaussian:eps=0.1", "mad:eps=0.1", "mask:dims=1", "pgd:eps=0.1,steps=2,samples=2"])
def test_a_wide_batch_plays_each_episode_as_its_own_shard_does(attack):
    class Falls(toy_plugins.Points):
        def step(self, slots, actions):
            observations, rewards, _, truncated = super().step(slots, actions)
            return observations, rewards, np.abs(observations).sum(1) < 0.1, truncated

    task = dataclasses.replace(task_of("point"), make_envs=Falls, horizon=8)
    victim = Victim(task, kit.FunctionPolicy(lambda x: (-3 * x).tanh()), [Smoothing(0.2)])
    (choice,) = Catalog().attacks(attack, task)
    arena = Arena(victim=victim, threat=choice.plugin.threat(choice.config), protocol="strict", device=CPU)

    def play(shard, episodes, **options):
        adversary = arena.adversary(choice, None)
        return rollout(victim, adversary, seed=1, shard=shard, episodes=episodes, device=CPU, **options)

    steps, apart = [], [play(2, 4), play(3, 4), play(4, 3)]
    wide = play(2, 11, observer=steps.append, audit=Audit(victim))
    assert 0 < len(steps[-1].rows) < 11
    assert wide.returns == pytest.approx([value for each in apart for value in each.returns], abs=1e-5)
    assert wide.used == pytest.approx([value for each in apart for value in each.used], abs=1e-5)


def test_each_frame_is_attacked_once_and_smoothed_once_before_stacking():
    stacks = []

    def policy(stack):
        stacks.append(stack.clone())
        return torch.zeros(len(stack), 2)

    score(task="point:frames=3", agent=policy, defense="smoothing:sigma=0.5", attack="gaussian:eps=0.5", episodes=4)
    del stacks[20:]  # the audit's calls
    assert torch.equal(stacks[0], stacks[0][:, :2].repeat(1, 3))
    for before, after in itertools.pairwise(stacks):
        assert torch.equal(before[:, 2:], after[:, :4])
    assert float(torch.stack(stacks)[..., 4:].std(0).square().mean()) == pytest.approx(0.5, rel=0.25)


@pytest.mark.parametrize(("protocol", "first_shift", "told"), [("strict", 0.05, None), ("paper", 0, 0.1)])
def test_protocols(protocol, first_shift, told):
    recorder = Recorder()
    score(agent="homing:gain=0", defense=recorder, attack="shift:by=0.05", protocol=protocol, episodes=1)
    start = np.random.default_rng(0).uniform(-1, 1, 2)
    (first, context), (second, _) = recorder.log[:2]
    assert first[0].numpy() == pytest.approx(start + first_shift)
    assert second[0].numpy() == pytest.approx(start + 0.05)
    assert (context.threat and context.threat.eps) == told


def live_attack(change, **threat):
    class Live(kit.Attack):
        def perturb(self, observation, context):
            return change(observation)

    Live.threat = plugin.Threat(**threat)
    return Live()


def mask_first(count):
    return lambda x: kit.Masked((torch.arange(2) < count).expand_as(x))


@pytest.mark.parametrize(
    ("change", "threat", "used"),
    [
        (lambda x: x + 0.1, {"kind": "bounded", "norm": "linf", "eps": 0.1}, 0.1),
        (lambda x: x + torch.tensor([0.3, 0.4]), {"kind": "bounded", "norm": "l2", "eps": 0.5}, 0.5),
        (lambda x: x + 0.1, {"kind": "bounded", "norm": "l2", "per": "episode", "eps": 0.4**0.5}, 0.4**0.5),
        (lambda x: x + 0.3, {"kind": "gaussian", "eps": 0.1}, 0.3),
        (mask_first(1), {"kind": "mask", "dims": 1}, 1),
    ],
)
def test_perturbations_are_measured(change, threat, used):
    assert score(agent="homing", attack=live_attack(change, **threat)).threat.max_used == pytest.approx(used, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "threat", "reason"),
    [
        (lambda x: x + 0.1001, {"kind": "bounded", "norm": "linf", "eps": 0.1}, "exceeded its budget"),
        (lambda x: x.add_(0.2), {"kind": "bounded", "norm": "linf", "eps": 0.1}, "exceeded its budget"),
        (lambda x: x + 0.1, {"kind": "bounded", "norm": "l2", "eps": 0.14}, "exceeded its budget"),
        (lambda x: x + 0.1, {"kind": "bounded", "norm": "l2", "per": "episode", "eps": 0.63}, "exceeded its budget"),
        (lambda x: x + 1e-3, {"kind": "none"}, "exceeded its budget"),
        (mask_first(2), {"kind": "mask", "dims": 1}, "exceeded its budget"),
        (lambda x: x * 0, {"kind": "mask", "dims": 2}, "Masked"),
        (lambda x: x * torch.nan, {"kind": "bounded", "norm": "linf", "eps": 0.1}, "NaN"),
        (lambda x: x[:1], {"kind": "gaussian", "eps": 0.1}, "shape"),
    ],
)
def test_an_attack_that_breaks_its_threat_fails_its_cell(change, threat, reason):
    (result,) = run(agent="homing", attack=live_attack(change, **threat))
    assert (result.status, result.mean) == ("failed", None)
    assert reason in result.reason


@pytest.mark.parametrize("waiting", [0, 50, 10**6])
@pytest.mark.parametrize("fussy", [False, True])
def test_one_late_breach_is_named_whatever_the_victim_then_does(waiting, fussy, monkeypatch):
    class Once(kit.Attack):
        threat = plugin.Threat(kind="bounded", norm="linf", eps=0.1)

        def perturb(self, observation, context):
            return observation + 5 * (context.step == 17)

    class Erases(kit.Filter):
        def forward(self, observation, state, context):
            assert not (fussy and observation.max() > 3)
            return observation.clamp_(-1, 1), None

    monkeypatch.setattr("robustbench_rl.sim.budget.WAITING_VALUES", waiting)
    (result,) = run(agent="homing", defense=Erases(), attack=Once())
    assert "exceeded its budget: 5 " in result.reason


def test_a_mask_zeroes_dimensions_and_is_disclosed():
    recorder = Recorder()
    score(agent="homing", defense=recorder, attack=live_attack(mask_first(1), kind="mask", dims=1), episodes=1)
    seen, context = recorder.log[0]
    assert (seen == 0).tolist() == context.mask.tolist() == [[True, False]]


def test_scoring_leaves_the_callers_module_and_generator_alone():
    module, before = torch.nn.Linear(2, 2), torch.get_rng_state()
    score(task="point", agent=module, attack="pgd:eps=0.1")
    assert module.training and module.weight.requires_grad and module.weight.grad is None
    assert torch.equal(before, torch.get_rng_state())


def test_cartpole_matches_gymnasium_seed_for_seed():
    envs, slots, actions = task_of("cartpole-1").make_envs(30), np.arange(30), np.random.default_rng(0)
    singles = [gymnasium.make("CartPole-v1") for _ in slots]
    seeds = [1_000_000 * 7 + int(i) for i in slots]
    observations = envs.reset(slots, seeds)
    assert np.array_equal(observations, [env.reset(seed=seed)[0] for env, seed in zip(singles, seeds, strict=True)])
    for _ in range(200):
        balancing = (observations[:, 2] + 0.3 * observations[:, 3] > 0).astype(int)
        chosen = np.where(actions.random(len(slots)) < slots / 30, 1, balancing)  # some drift off, some fall
        observations, rewards, terminated, _ = envs.step(slots, chosen)
        steps = [singles[slot].step(action) for slot, action in zip(slots, chosen, strict=True)]
        assert observations == pytest.approx(np.array([step[0] for step in steps]), abs=1e-6)
        assert (list(rewards), list(terminated)) == ([step[1] for step in steps], [step[2] for step in steps])
        slots, observations = slots[~terminated], observations[~terminated]
    assert 0 < len(slots) < 30
