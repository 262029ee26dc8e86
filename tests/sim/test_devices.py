"""The meta device stands in for a GPU. Its tensors hold no values, but they show what strays and what waits."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.fx.experimental import _config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import toy_plugins
from helpers import CPU, task_of
from robustbench_rl import kit
from robustbench_rl.building import build
from robustbench_rl.building.assets import Assets
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Smoothing, Victim
from robustbench_rl.spec.catalog import Catalog

META, aten = torch.device("meta"), torch.ops.aten


class Elsewhere(TorchDispatchMode):
    """Refuses to mix devices, as CUDA does, and counts what would make a GPU wait. Whatever is read is zero."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if function is aten._to_copy.default and (goal := kwargs.get("device", args[0].device)) != args[0].device:
            self.counts["up" if goal == META else "down"] += 1
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype), device=goal)
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["down"] += 1
            return torch.zeros((), dtype=args[0].dtype).item()
        if function is aten.nonzero.default and args[0].is_meta:
            self.counts["down"] += 1
            return args[0].new_empty(args[0].numel(), args[0].ndim, dtype=torch.long)
        strays = [x for x in tensors if not x.is_meta and x.ndim]
        if strays and any(x.is_meta for x in tensors):
            indices = function.overloadpacket in (aten.index, aten.index_put_) and args[0].is_meta
            assert indices or function is aten.copy_.default, f"{function} mixes devices"
            self.counts["up"] += 1
        if function.overloadpacket is aten._fused_adam_:  # it has no meta kernel
            return None
        return function(*args, **kwargs)


@pytest.fixture
def elsewhere(monkeypatch):
    monkeypatch.setattr("robustbench_rl.kit.rng.Streams._generators", lambda self, *_: [torch.Generator()])
    return Elsewhere()


def test_the_stand_in_catches_a_stray_tensor(elsewhere):
    with elsewhere, pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, 2, device=META) @ torch.ones(2, 2)


class Screens(toy_plugins.Hoppers):
    def reset(self, slots, seeds):
        return np.zeros((len(slots), 1, 36, 36))

    def step(self, slots, actions):
        return self.reset(slots, []), *super().step(slots, actions)[1:]


def setting(name):
    discrete = dataclasses.replace(task_of("point"), make_envs=toy_plugins.Hoppers, action_space=Discrete(4))
    pixels = {"make_envs": Screens, "observation_space": Box(0, 1, (1, 36, 36)), "observation_range": (0, 1)}
    return {"discrete": discrete, "pixels": dataclasses.replace(discrete, **pixels, frames=2)}.get(name, name)


DQN = "dqn:envs=2,warmup=0,n_step=1,buffer=1000,dueling=true,standardize=true"
PPO = "ppo:envs=2,gather=2,epochs=1"
OFFLINE = ["cql", "td3bc", "iql", "bcq", "diffusion-ql", "rorl", "bc"]


@pytest.mark.parametrize(
    ("task", "agent", "defense"),
    [
        *(("point", agent, "none") for agent in [*OFFLINE, "sac:warmup=0"]),
        ("point", "homing", "dmbp:unroll=2,infiller=20,direct=8,shift=0.1"),
        *(("discrete", DQN, defense) for defense in ("noisynet", "camp:eta=1")),
        *(("pixels", DQN, defense) for defense in ("gaussian-aug", "sa-dqn:finetune=false", "radial:finetune=false")),
        *(
            ("point", PPO, defense)
            for defense in ("none", "sa-ppo", "atla:adversary=pa-ad", "radial", "wocar", "league")
        ),
        ("discrete", f"{PPO},memory=lstm", "sa-ppo:solver=bounds"),
    ],
)
def test_updates_stay_on_the_device_and_can_be_captured(task, agent, defense, elsewhere, monkeypatch):
    catalog, waits = Catalog(), []
    monkeypatch.setattr("robustbench_rl_plugins.defenses.league.method.plain_agent", lambda _: None)  # none trains here
    (training,) = catalog.victim(catalog.tasks(setting(task))[0], agent, defense).trainings
    assets = Assets(reporter=Reporter(True), device=META)
    dataset = assets.dataset(training.task) if training.uses_dataset else None

    def call(self, *arguments):
        before = elsewhere.counts.total()
        output = self._function(*arguments)
        waits.append(elsewhere.counts.total() - before)
        return output

    monkeypatch.setattr(kit.Graphed, "__call__", call)
    with elsewhere, _config.patch(meta_nonzero_assume_all_nonzero=True):  # a mask then selects every row
        losses = assets.learner(training, dataset, Counter()).update(0)
    assert all(loss.is_meta for loss in losses.values())
    assert waits and not any(waits)


def transfers(elsewhere, task, agent, defense, attack, horizon):
    catalog = Catalog()
    entry = catalog.victim(catalog.tasks(task)[0], agent, defense or "none")
    built = dataclasses.replace(entry.task.built, horizon=horizon)
    (choice,) = catalog.attacks(attack, built)
    adversary = Adversary(attack=build.attack(built, choice, None, META), threat=choice.plugin.threat(choice.config))
    filters = [Smoothing(0.1), *([build.filter_of(built, entry.defenses[0], None, META)] if defense else [])]
    victim = Victim(built, build.policy(built, entry.agent, None, None, META), filters)
    elsewhere.counts.clear()
    with elsewhere:
        rollout(victim, adversary, seed=0, shard=0, episodes=2, device=META)
    return Counter(elsewhere.counts)


@pytest.mark.parametrize(
    ("task", "agent", "defense", "attack", "expected"),
    [
        ("point", "cql", "dmbp:samples=2,k=2", "gaussian:eps=0.1", {"up": 1, "down": 1}),
        ("point", "cql", "dmbp:k=auto", "gaussian:eps=0.1", {"up": 1, "down": 1}),
        ("point", "cql", "dmbp:direct=8,infill=direct", "mask:dims=1", {"up": 1, "down": 1}),
        ("point", "bcq", "dmbp:infill_steps=2", "mask:dims=1", {"up": 1, "down": 1}),
        ("point", "diffusion-ql", "ema", "mad:eps=0.1", {"up": 1, "down": 1}),
        ("point", "td3bc", None, "minq:eps=0.1", {"up": 1, "down": 1}),
        ("point", "iql", None, "pgd:eps=0.1,steps=2", {"up": 1, "down": 2}),  # the attack reads its flags
        ("point", "rorl", None, "apgd:eps=0.1,steps=2,norm=l2", {"up": 1, "down": 2}),
        *(("point", "ppo", None, f"{name}:eps=0.1", {"up": 1, "down": 1}) for name in ("offset", "switch", "wave")),
        ("point", "ppo:memory=averages", None, "sa-rl:eps=0.1,hold=1", {"up": 1, "down": 1}),
        ("cartpole-5", "dqn", None, "uniform:eps=0.1", {"down": 1}),
    ],
)
def test_a_step_makes_one_transfer_each_way(task, agent, defense, attack, expected, elsewhere):
    short, long = (transfers(elsewhere, task, agent, defense, attack, horizon) for horizon in (2, 3))
    assert long - short == expected


def test_cartpole_in_tensors_equals_cartpole_in_arrays():
    task, rng = task_of("cartpole-1"), np.random.default_rng(0)
    ours, theirs, slots = task.make_device_envs(3, CPU), task.make_envs(3), np.arange(3)
    assert np.allclose(ours.reset(torch.tensor(slots), [4, 5, 6]), theirs.reset(slots, [4, 5, 6]))
    for _ in range(40):
        actions = rng.integers(2, size=3)
        for got, expected in zip(
            ours.step(*map(torch.tensor, (slots, actions))), theirs.step(slots, actions), strict=True
        ):
            np.testing.assert_allclose(got.numpy(), expected, rtol=1e-6)


def test_joined_shards_keep_every_episodes_start(monkeypatch):
    """As on a GPU, where several shards are one batch."""
    from helpers import score

    apart = score(agent="homing", episodes=21, out="apart").returns
    monkeypatch.setattr("robustbench_rl.jobs.runner.batch_size", lambda task, device: 4 * task.shard_size)
    assert score(agent="homing", episodes=21, out="joined").returns == apart
