"""The attacks that train or plan, on the meta device. See `test_devices.py`."""

import dataclasses
from collections import Counter

import pytest
import test_devices
import torch
from test_devices import META, setting
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import score, task_of
from robustbench_rl.building import build
from robustbench_rl.building.arena import Arena
from robustbench_rl.building.attack_training import AttackWorkshop
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.victim import Smoothing, Victim
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.catalog import Catalog

elsewhere = test_devices.elsewhere
EPISODE = "eps=0.1,norm=l2,per=episode"


class AllTrue(TorchDispatchMode):
    """A mask on the meta device has no values, so here it selects everything."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.index.Tensor and getattr(mask := args[1][0], "dtype", None) == torch.bool:
            args = args[0], [*mask.nonzero().unbind(1), *args[1][1:]]
        return function(*args, **kwargs or {})


def arena_for(task, attack, horizon):
    catalog = Catalog()
    spec = catalog.victim(catalog.tasks(setting(task))[0], "td3bc:hidden=8" if task == "point" else "dqn", "none")
    built = dataclasses.replace(spec.task.built, horizon=horizon)
    (choice,) = catalog.attacks(attack, built)
    victim = Victim(built, build.policy(built, spec.agent, None, None, META), [Smoothing(0.1)])
    arena = Arena(victim=victim, threat=choice.plugin.threat(choice.config), protocol="strict", device=META)
    return arena, AttackTraining(spec, choice, "strict", {})


@pytest.mark.parametrize(
    ("task", "attack", "reads"),
    [
        ("point", "offset:eps=0.1", 0),
        ("point", f"offset:{EPISODE}", 0),
        ("point", f"switch:{EPISODE}", 0),
        ("point", f"sa-rl:{EPISODE}", 0),
        ("point", f"tilt:{EPISODE}", 0),
        ("point", "rs:eps=0.1", 1),
        ("discrete", "rs:eps=0.1", 1),
        ("point", "pa-ad:eps=0.1", 1),
        ("discrete", "pa-ad:eps=0.1", 2),  # it reads which episodes it pushes
        ("discrete", f"pa-ad:{EPISODE}", 2),
        ("point", "pgd:eps=0.1,steps=2,unmask=true", 1),
    ],
)
def test_a_step_makes_one_transfer_each_way_and_reads_only_its_flags(task, attack, reads, elsewhere):
    counts = []
    for horizon in (3, 4):
        arena, training = arena_for(task, attack, horizon)
        adversary = arena.armed(training.attack, None)
        elsewhere.counts.clear()
        with elsewhere:
            rollout(arena.victim, adversary, seed=0, shard=0, episodes=2, device=META)
        counts.append(Counter(elsewhere.counts))
    assert counts[1] - counts[0] == {"up": 1, "down": 1 + reads}


@pytest.mark.parametrize(
    ("task", "attack"),
    [
        ("point", "offset:eps=0.1"),
        ("point", f"switch:{EPISODE}"),
        ("point", "sa-rl:eps=0.1,epochs=1,minibatches=1"),
        ("point", f"tilt:{EPISODE},epochs=1"),
        ("point", "rs:eps=0.1"),
        ("discrete", f"pa-ad:{EPISODE},epochs=1,minibatches=1"),
    ],
)
def test_an_attacks_update_stays_on_the_device(task, attack, elsewhere, monkeypatch):
    monkeypatch.setattr("robustbench_rl_plugins.attacks.trained.rs.UPDATES", 1)
    arena, training = arena_for(task, f"{attack},episodes=4", 2)
    workshop = AttackWorkshop(
        training=training,
        arena=arena,
        dataset=None,
        weights_of=lambda _: None,
        load_agent=None,
        reporter=Reporter(True),
    )
    with elsewhere, AllTrue():
        losses = workshop.learner().update(0)
    assert losses and all(loss.is_meta for loss in losses.values())


def defaulting(function, device):
    def call(*arguments):
        with torch.device(device):
            return function(*arguments)

    return call


@pytest.mark.parametrize("defense", ["none", "smoothing:sigma=0.1"])
def test_lookahead_makes_its_tensors_where_the_observations_are(defense, monkeypatch):
    """Its search reads values. So the CPU plays the GPU, and a tensor made with no device lands on the meta device."""
    from robustbench_rl_plugins.attacks.lookahead.method import Lookahead
    from robustbench_rl_plugins.attacks.lookahead.selection import Judges

    task = dataclasses.replace(task_of("cartpole-1"), horizon=12)
    attack = "lookahead:eps=2,depth=10,trials=4,per=step"
    grid = {"task": task, "agent": "threshold", "defense": defense, "attack": attack, "episodes": 2}
    plain = score(**grid)
    monkeypatch.setattr(Lookahead, "perturb", defaulting(Lookahead.perturb, "meta"))
    monkeypatch.setattr(Judges, "__init__", defaulting(Judges.__init__, "cpu"))  # it draws on the CPU, and then moves
    assert score(**grid).threat.max_used == plain.threat.max_used > 0


@pytest.mark.parametrize("moves", ["action", "errors"])
def test_anneal_makes_its_tensors_where_the_observations_are(moves, monkeypatch):
    """In the same way, in its race and in its PPO."""
    from robustbench_rl.sim.stream import TrainingStream
    from robustbench_rl_plugins.attacks.trained.anneal.learner import Annealing

    grid = {"task": dataclasses.replace(task_of("point"), horizon=4), "agent": "homing"}
    grid["attack"] = f"anneal:eps=0.1,steps=2,starts=2,validations=1,moves={moves}"
    monkeypatch.setattr(Annealing, "update", defaulting(Annealing.update, "meta"))
    monkeypatch.setattr(
        TrainingStream, "__init__", defaulting(TrainingStream.__init__, "cpu")
    )  # it draws its seeds on the CPU
    assert score(**grid).threat.max_used == pytest.approx(0.1, rel=1e-4)
