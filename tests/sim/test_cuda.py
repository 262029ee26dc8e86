"""A GPU against the CPU. Their random streams differ, so what draws noise agrees only statistically."""

import warnings
from collections import Counter
from functools import partial

import pytest
import torch

import robustbench_rl
from helpers import CPU, run, score, task_of
from practice_checks import assert_steps_as_the_cpu_does
from robustbench_rl import kit
from robustbench_rl.building import build
from robustbench_rl.building.assets import Assets
from robustbench_rl.building.gpu_trial import gpu_fault
from robustbench_rl.kit import graphs
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.tasks.locomotion.device import DeviceLanes

pytestmark = pytest.mark.cuda
CUDA = torch.device("cuda")


def test_actions_agree_before_and_after_the_chain_is_captured():
    catalog = Catalog()
    entry = catalog.victim(catalog.tasks("hopper-medium-replay")[0], "cql", "dmbp")
    weights = {each.key: each.find() for each in entry.trainings}
    frames = 0.1 * torch.randn(10, 4, 11, generator=torch.Generator().manual_seed(0)) + torch.eye(11)[0]
    actions = []
    for device in (CPU, CUDA):
        victim, state, taken = build.victim(entry, weights, device), None, []
        for step, frame in enumerate(frames.to(device)):
            context = kit.StepContext(step=step, last_action=frame.new_zeros(4, 3), rng=None)
            response, state = victim.respond(frame, state, context)
            taken.append(response.action.cpu())
        actions.append(torch.stack(taken))
    assert torch.allclose(*actions, atol=2e-3)


@pytest.mark.parametrize("attack", ["uniform:eps=0.1", "mad:eps=0.1", "pgd:eps=0.1", "apgd:eps=0.3,per=episode"])
def test_budgets_hold_and_scores_agree(attack):
    on_cpu, on_gpu = (score(agent="homing", attack=attack, episodes=200, device=d, out=d) for d in ("cpu", "cuda"))
    assert on_gpu.provenance.device == "cuda"
    assert on_gpu.threat.max_used == pytest.approx(on_cpu.threat.max_used, rel=0.02)
    assert on_gpu.mean == pytest.approx(on_cpu.mean, abs=on_cpu.ci95[1] - on_cpu.ci95[0])


def test_an_excess_fails_the_cell():
    (result,) = run(agent="homing", attack="shift", device="cuda")
    assert result.status == "failed" and "exceeded its budget" in result.reason


def test_certificates_agree():
    on_cpu, on_gpu = (
        robustbench_rl.certify(defense="camp", radius=0.2, device=device, out=device, jobs=1)[0]
        for device in ("cpu", "cuda")
    )
    assert on_gpu.certified[0] == pytest.approx(on_cpu.certified[0], abs=3)


@pytest.mark.parametrize("agent", ["cql", "td3bc", "iql", "bcq", "diffusion-ql", "rorl", "bc", "sac", "dmbp", "kalman"])
def test_a_captured_update_equals_an_eager_one(agent, monkeypatch):
    catalog, ends = Catalog(), []
    parts = ("homing", agent) if agent in ("dmbp", "kalman") else (agent, "none")
    (training,) = catalog.victim(catalog.tasks("point")[0], *parts).trainings
    assets = Assets(reporter=Reporter(True), device=CUDA)
    for eager in ("1", ""):
        monkeypatch.setenv(graphs.SWITCH, eager)
        learner = assets.learner(training, assets.dataset(training.task), Counter())
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Running without a CUDA graph|The AccumulateGrad node's stream")
            for step in range(12):
                learner.update(step)
        ends.append(torch.nn.utils.parameters_to_vector(learner.model.parameters()).detach())
    assert (ends[0] - ends[1]).abs().mean() < 1e-4


def test_a_short_training_learns_as_on_the_cpu():
    agent = "td3bc:hidden=32,batch=64,gamma=0.8,validations=2,steps=400,lr=0.005,n_step=1,alpha=10,tau=0.05"
    on_cpu = score(task="point", agent=agent, episodes=20)
    on_gpu = score(task="point", agent=f"{agent},seed=1", episodes=20, device="cuda")
    assert on_gpu.mean == pytest.approx(on_cpu.mean, abs=1)


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_the_physics_kernel_is_built_and_steps_as_the_cpu_does(name):
    assert_steps_as_the_cpu_does(task_of(name), CUDA, DeviceLanes, count=1000, steps=10)


@pytest.mark.parametrize("agent", ["ppo", "cql"])
def test_league_trains_in_the_simulator_and_in_a_model(agent):
    card = robustbench_rl.train(
        task="hopper-medium-replay", agent=agent, defense="league:steps=100", device="cuda"
    ).card
    assert card.device == "cuda" and card.validation_return > 300


def test_what_cannot_be_captured_runs_eagerly():
    doubled = kit.Graphed(lambda x: 2 * x if x.sum() > 0 else x, CUDA)
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        outputs = [float(doubled(torch.full((1,), value, device=CUDA))) for value in (1.0, 1.0, 1.0, 3.0, -1.0)]
    assert outputs == [2, 2, 2, 6, -1]


def test_graphs_still_replay_after_another_has_been_collected():
    weight = torch.randn(64, 64, device=CUDA)
    lasting, passing = (kit.Graphed(lambda x: x @ weight, CUDA) for _ in range(2))
    for x in torch.randn(6, 8, 64, device=CUDA):
        lasting(x), passing(x)
    passing = kit.Graphed(lambda x: -x @ weight, CUDA)
    for x in torch.randn(12, 8, 64, device=CUDA):
        assert torch.allclose(lasting(x), x @ weight, atol=1e-4) and torch.allclose(passing(x), -lasting(x), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "agent", "defense"),
    [
        ("hopper-medium-replay", "cql", "dmbp"),
        ("hopper-medium-replay", "cql", "kalman"),
        ("cartpole-1", "dqn", "camp"),
        ("pong", "dqn", "none"),
    ],
)
def test_bundled_victims_pass_their_trial(task, agent, defense):
    catalog = Catalog()
    entry = catalog.victim(catalog.tasks(task)[0], agent, defense)
    assert gpu_fault(partial(build.victim, entry, {each.key: each.find() for each in entry.trainings}), CUDA) is None


def test_workers_keep_a_victim_that_calls_numpy_or_is_small_on_the_cpu():
    agents = ["homing:ballast=1000000", "homing:ballast=1000000,fault=numpy", "homing"]
    results = run(agent=agents, attack="none", device="auto", jobs=2)
    assert [each.provenance.device for each in results] == ["cuda", "cpu", "cpu"]


@pytest.mark.parametrize(
    ("task", "agent", "defense", "threat"),
    [("point", "homing", "none", "eps=0.1"), ("cartpole-1", "dqn", "camp", "eps=0.5")],
)
def test_autos_members_train_and_play(task, agent, defense, threat):
    members = ["offset", "switch", "wave", "rs", "sa-rl", "pa-ad", "tilt" if defense == "camp" else "anneal"]
    attacks = [f"{name}:{threat},effort=low,steps=2,episodes=16,validation_episodes=4" for name in members]
    attacks += [f"lookahead:{threat},trials=4,depth=5", f"shooting:{threat},depth=5"] if defense == "camp" else []
    results = run(task=task, agent=agent, defense=defense, attack=attacks, episodes=2, device="cuda")
    assert [(each.reason, each.provenance.device) for each in results] == [(None, "cuda")] * len(attacks)
