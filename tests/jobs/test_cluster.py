"""A real Dask scheduler and workers, on 127.0.0.1. The workers have their own folders, cache and plugins."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from browser import free_port
from helpers import refusal, run, wait_until
from robustbench_rl.jobs.training import DatasetJob
from robustbench_rl.spec.catalog import Catalog

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    with ExitStack() as stack:

        def start(name, line, **variables):
            (folder := tmp_path / name).mkdir()
            variables = os.environ | {"ROBUSTBENCH_RL_HOME": str(folder / "home")} | variables
            words = [sys.executable, "-m", "dask", *line.split(), "--host", "127.0.0.1", "--no-dashboard"]
            words += ["--dashboard-address", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(words, cwd=folder, env=variables, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        def worker(name, **variables):
            return start(
                name, f"worker {address} --nthreads 1 --no-nanny --name {name} --local-directory .", **variables
            )

        start("scheduler", f"scheduler --port {address.rpartition(':')[2]}")
        yield address, worker


@pytest.mark.slow
def test_a_cluster_gives_local_returns_though_a_worker_is_killed(cluster, tmp_path, monkeypatch):
    address, worker = cluster
    workers = {name: worker(name) for name in ("one", "two")}
    Path("notes.txt").write_text("only the client has this file")
    agents = ["homing:fault=noise,pause=0.01,notes=notes.txt", "drift:steps=20,validations=1"]
    grid = {"agent": agents, "attack": ["none", "gaussian:eps=0.1", "best:eps=0.1,eps=0.2"], "episodes": 40}
    with distributed.Client(address, timeout=90, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=90)
        killed = []

        def kill_a_busy_one():
            wait_until(lambda: list(Path("far").rglob("*.json")) and any(client.processing().values()))
            busy = next(place for place, tasks in client.processing().items() if tasks)
            killed.append(workers[client.scheduler_info()["workers"][busy]["name"]])
            killed[0].kill()

        (killer := threading.Thread(target=kill_a_busy_one, daemon=True)).start()
        far = run(**grid, cluster=address, out="far")
        killer.join()
        assert killed[0].wait() == -signal.SIGKILL
        assert any(tmp_path.glob("[ot]*/home/weights/point/drift*")), "a worker should have done the training"
        assert any(tmp_path.glob("[ot]*/home/weights/point/bump*")), "and the attack's"

        worker("bare", PYTHONPATH="")
        client.wait_for_workers(2, timeout=90)
        message = refusal(f"run --agent homing --attack none --cluster {address}")
        assert re.search(r"the worker tcp://127.0.0.1:\d+ lacks the agent 'homing'", message)

    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", str(tmp_path / "another home"))
    near = run(**grid, out="near")
    assert [each.status for each in far] == ["ok"] * 8
    assert [(each.returns, each.identity) for each in far] == [(each.returns, each.identity) for each in near]


def test_a_job_checks_the_versions_of_a_worker_that_joined_late(monkeypatch):
    from robustbench_rl.jobs import cluster

    monkeypatch.setattr(cluster, "get_worker", lambda: SimpleNamespace(address="late"))
    (task,) = Catalog().tasks("hopper")
    wanted = cluster._deciding(DatasetJob(task=task))
    assert wanted.keys() == {"robustbench-rl", "gymnasium", "mujoco"}
    for name in wanted:
        assert f"the worker late has {name} " in cluster._perform(b"", {}, wanted | {name: "0"}).reason


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("robustbench_rl.jobs.cluster.CONNECT_SECONDS", 0.5)
    address = f"127.0.0.1:{free_port()}"
    assert f"no Dask scheduler answers at {address}" in refusal(f"run --agent homing --attack none --cluster {address}")
