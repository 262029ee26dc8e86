"""The runner on a machine that seems to have a GPU. Jobs are logged with their device, and then run on the CPU."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch

import robustbench_rl
from fake_workers import use_fake_workers
from helpers import CPU, run
from robustbench_rl.building import build, gpu_trial
from robustbench_rl.building.assets import Assets
from robustbench_rl.errors import InputError
from robustbench_rl.jobs import placement
from robustbench_rl.jobs.batches import BatchJob
from robustbench_rl.jobs.job import Done, Job
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.jobs.training import TrainingJob

AGENTS = ["homing:ballast=1000000", "homing:ballast=1000000,fault=numpy"]


@pytest.fixture
def jobs(monkeypatch):
    log, perform, trial = [], Job.run, gpu_trial.gpu_fault

    def logged(job):
        log.append(job)
        if isinstance(job, placement.DeviceQuery):
            return Done(value="cuda")
        return perform(dataclasses.replace(job, device="cpu"))

    def on_meta(make, device):
        return trial(make, torch.device("meta") if make(CPU).policy.config.fault else CPU)

    monkeypatch.setattr(Job, "run", logged)
    monkeypatch.setattr(gpu_trial, "gpu_fault", on_meta)
    use_fake_workers(monkeypatch)
    return log


def test_auto_tries_each_victim_once_and_says_which_must_use_the_cpu(jobs, capsys):
    results = run(agent=AGENTS, attack=["none", "bump"], episodes=4, device="auto", jobs=2)
    assert [each.status for each in results] == ["ok"] * 4
    assert sum(isinstance(job, placement.GpuTrial) for job in jobs) == 2
    owners = [(getattr(job, "cell", None) or getattr(job, "training", None), job.device) for job in jobs]
    placed = [(owner.victim.agent.spec, device) for owner, device in owners if owner]
    assert sorted(placed) == [(AGENTS[0], "cuda")] * 3 + [(AGENTS[1], "cpu")] * 3
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"{AGENTS[1]} + none on point runs on the CPU, because on the GPU it fails with TypeError" in warning


@pytest.mark.parametrize(("asked", "used"), [("auto", "cpu"), ("cuda", "cuda")])
def test_a_small_victim_plays_on_the_gpu_only_if_that_is_asked_for(asked, used, jobs, monkeypatch, capsys):
    monkeypatch.setattr(build, "find_device", lambda name: CPU)
    run(agent="homing:ballast=999999", attack=["none", "bump"], episodes=4, device=asked, jobs=2)
    assert [job.device for job in jobs if isinstance(job, BatchJob | TrainingJob)] == [used] * 3
    assert not capsys.readouterr().err


def test_a_small_agent_still_trains_on_the_gpu_and_its_stored_scores_draw_no_warning(jobs, capsys):
    small = "bc:steps=2,validations=1,validation_episodes=1"
    for agents in ([small], [small, "homing"]):
        run(agent=agents, attack="none", episodes=2, device="auto", jobs=2)
    assert [job.device for job in jobs if isinstance(job, BatchJob | TrainingJob)] == ["cuda", "cpu", "cpu"]
    assert "Warning" not in capsys.readouterr().err


def test_cuda_fails_with_the_cause_before_anything_is_scored(jobs, monkeypatch):
    monkeypatch.setattr(build, "find_device", lambda name: CPU)
    with pytest.raises(InputError, match=r"fault=numpy .* cannot run on the GPU: .* to numpy"):
        run(agent=AGENTS, attack="none", device="cuda")
    assert not any(isinstance(job, BatchJob) for job in jobs)


def test_simulators_get_the_cores_that_joined_shards_leave_idle(jobs):
    (joined,) = run(agent=AGENTS[0], attack="none", episodes=100, device="auto", jobs=16)
    assert [(job.episodes, job.cores) for job in jobs if isinstance(job, BatchJob)] == [
        (range(64), 8),
        (range(64, 100), 8),
    ]
    assert joined.returns == run(agent="homing", attack="none", episodes=100, out="apart")[0].returns


def test_cheap_rows_come_first_then_the_slowest_cells_and_results_keep_their_order(jobs):
    results = run(agent="homing", defense="ema", baseline=True, attack=["none", "mad:eps=0.1"], episodes=2, jobs=2)
    asked = [(each.defense, each.attack[:3]) for each in results]
    assert asked == [("none", "non"), ("none", "mad"), ("ema", "non"), ("ema", "mad")]
    played = [(job.cell.victim.defense_spec, job.cell.attack.spec[:3]) for job in jobs if isinstance(job, BatchJob)]
    assert played == [asked[i] for i in (0, 2, 3, 1)]


@pytest.mark.parametrize(
    "call",
    [
        lambda **given: robustbench_rl.train(attack="bump", **given),
        lambda **given: robustbench_rl.collect(steps=20, id="mine/some-v0", **given),
        robustbench_rl.load_victim,
    ],
)
def test_the_other_commands_try_their_victim_too(call, jobs, monkeypatch, capsys):
    gpu = SimpleNamespace(type="cuda")  # nothing could run on it
    monkeypatch.setattr(build, "find_device", lambda name: CPU if name == "cpu" else gpu)
    call(agent=AGENTS[1], device="auto", quiet=True)
    assert "runs on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(("device", "cores"), [("cpu", 2), ("cuda", 16)])
def test_train_keeps_to_its_threads_unless_a_gpu_waits_for_the_simulators(device, cores, monkeypatch):
    monkeypatch.setattr(build, "find_device", torch.device)
    assets = Resources.of(device=device, threads=2, jobs=16, sparing=True).assets(None)
    assert isinstance(assets, Assets) and assets.cores == cores
