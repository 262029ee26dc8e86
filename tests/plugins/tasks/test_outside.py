"""A user's own environments, datasets and Python policies."""

import json
import re
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import minari
import numpy as np
import pytest

import robustbench_rl
from helpers import cli, cli_json, outside, refusal, spawn
from own_files import LOPSIDED, write_hdf5
from robustbench_rl_plugins.tasks.outside import d4rl

CQL = "cql:steps=5,validations=1,validation_episodes=1,hidden=8"
DMBP = "dmbp:steps=2,validations=1,width=4,k=1"


@pytest.mark.slow
def test_a_factory_in_a_file_or_a_module_is_scored_and_attacked(policy):
    line = f"run --task gym:id={LOPSIDED} --attack none --attack pgd:eps=0.1 --agent"
    from_file = cli_json(f"{line} {policy} --jobs 1")
    from_module = json.loads(spawn(f"{line} python:factory=my_policy:make --jobs 2 --json").communicate()[0])
    assert [r["returns"] for r in from_file] == [r["returns"] for r in from_module]
    assert from_file[1]["threat"]["max_used"] == pytest.approx(0.1, rel=1e-4)
    again = cli(f"{line} {policy}")
    assert "Reusing 2" in again.stderr and "raw returns, because" in again.stdout


@pytest.mark.slow
def test_a_changed_checkpoint_is_scored_afresh_though_no_key_names_it(policy):
    line = f"run --task gym:id={LOPSIDED} --attack none --agent {policy}"
    (before,) = cli_json(line)
    Path("gain.txt").write_text("0.2")
    assert cli_json(line)[0]["mean"] != before["mean"]


@pytest.mark.parametrize(
    ("task", "factory", "message"),
    [
        (LOPSIDED, "my_policy.py:wrong", "may be for another environment"),
        ("CartPole-v1", "my_policy.py:indices", "a score for each action"),
        (LOPSIDED, "my_policy.py:mak", "no function 'mak'"),
        (LOPSIDED, "gone.py:make", "gone.py"),
        (LOPSIDED, "my_policy.py", "file.py:function"),
        ("toy_plugins:Endless-v0", "my_policy.py:make", "Give horizon=N"),
        ("Hoper-v5", "my_policy.py:make", "Hopper"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_stored(policy, task, factory, message):
    assert message in refusal(f"run --task gym:id={task} --agent python:factory={factory}")
    assert not Path("results").exists()


def test_a_horizon_cuts_an_endless_environment():
    (result,) = robustbench_rl.run(
        task="gym:id=toy_plugins:Endless-v0,horizon=7", agent=lambda x: 0 * x[:, :2], attack="none"
    )
    assert result.returns == [7] * 50


@pytest.mark.slow
def test_an_edited_environment_is_scored_afresh(policy):
    source = "import gymnasium\ngymnasium.register('Mine-v0', 'toy_plugins:Lopsided', max_episode_steps={})"
    line, means = f"run --task gym:id=my_env:Mine-v0 --agent {policy} --attack none --json", []
    for steps in (3, 30):
        Path("my_env.py").write_text(source.format(steps))
        means.append(json.loads(spawn(line).communicate()[0])[0]["mean"])
    assert means[0] != means[1]


def episodes():
    return [(list(e.observations[:, 0]), list(e.rewards), e.terminated) for e in d4rl.read(Path("data.hdf5"), 4)]


def test_hdf5_rows_split_into_episodes():
    expected = [([0, 1, 2, 3, 3], [0, 1, 2, 3], True), ([4, 5, 6], [4, 5], False), ([7, 8, 9], [7, 8], False)]
    rows = np.arange(10)
    for changes in ({}, {"timeouts": None, "episode_terminals": np.isin(rows, [3, 6]), "rewards": rows[:, None]}):
        write_hdf5(**changes)
        assert episodes() == expected
    write_hdf5(timeouts=None, next_observations=np.tile(np.where(rows == 6, -1, rows + 1)[:, None], 3))
    assert [frames for frames, *_ in episodes()] == [[0, 1, 2, 3, 4], [4, 5, 6, -1], [7, 8, 9, 10]]
    write_hdf5(timeouts=None)  # cut at the horizon of 4
    assert [frames for frames, *_ in episodes()] == [[0, 1, 2, 3, 3], [4, 5, 6, 7], [8, 9]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.where(np.arange(10) == 5, np.nan, 0)}, "rewards hold NaN or infinity in row 5"),
        ({"observations": np.zeros((10, 4))}, "shape (5, 3)"),
        ({"actions": np.zeros((9, 2))}, "but 9 of actions"),
        ({"terminals": None}, "no terminals"),
    ],
)
def test_a_bad_dataset_is_refused_and_nothing_is_stored(changes, message):
    assert message in refusal(f"run --task {write_hdf5(**changes)} --agent {CQL}")
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["data.hdf5"]


@pytest.mark.slow
def test_offline_methods_train_on_collected_and_hdf5_data(policy):
    collected = cli_json(f"collect --task gym:id={LOPSIDED} --agent {policy} --steps 100")
    for task in (f"minari:id={collected['id']}", write_hdf5()):
        results = cli_json(f"run --task {task} --agent {CQL} --defense {DMBP} --attack none --jobs 1")
        assert [result["status"] for result in results] == ["ok", "ok"]
    first = results[0]["provenance"]["weights"][0]["data"]["sha256"]
    (changed,) = cli_json(f"run --task {write_hdf5(rewards=np.ones(10))} --agent {CQL} --attack none")
    assert changed["provenance"]["weights"][0]["data"]["sha256"] != first


@pytest.mark.slow
def test_code_that_a_datasets_metadata_names_is_not_run(policy):
    collected = cli_json(f"collect --task gym:id={LOPSIDED} --agent {policy} --steps 10")
    path = Path(collected["folder"], "data/metadata.json")
    metadata = json.loads(path.read_text())
    Path("trap.py").write_text("open('ran', 'w')")
    for change, status in (({"entry_point": "trap:Env"}, 0), ({"id": "trap:Lopsided-v0"}, 2)):
        path.write_text(json.dumps(metadata | {"env_spec": json.dumps(json.loads(metadata["env_spec"]) | change)}))
        assert cli(f"run --task minari:id={collected['id']} --agent {CQL} --attack none").exit_code == status
    assert not Path("ran").exists()


@pytest.fixture
def hub(request, monkeypatch):
    """A local stand-in for the Hugging Face Hub, which holds one dataset."""
    task, dataset_id = getattr(request, "param", ("gym:id=Pendulum-v1", "lab/swing-v0"))
    if "expert" in task:
        pytest.importorskip("gymnasium_robotics")
    cli_json(f"collect --task {task} --agent random --steps 10 --id {dataset_id}")
    root = Path(shutil.move(f"minari/{dataset_id.partition('/')[0]}", "remote")).resolve()
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
    commit = "c" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            name = re.sub(".*/resolve/[^/]+/", "", self.path)
            absent = "/resolve/" in self.path and name not in files
            if "/tree/" in self.path:
                body = json.dumps(
                    [{"type": "file", "path": p, "size": len(b), "oid": "0" * 40} for p, b in files.items()]
                )
            else:
                body = json.dumps(
                    {"id": "farama-minari/lab", "sha": commit, "siblings": [{"rfilename": p} for p in files]}
                )
            content = files.get(name, body.encode())
            self.send_response(404 if absent else 200)
            for header in {
                "Content-Length": len(content),
                "ETag": f'"{len(content)}"',
                "X-Repo-Commit": commit,
                **({"X-Error-Code": "EntryNotFound"} if absent else {}),
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield files
        server.shutdown()


def plan(dataset_id):
    process = spawn(f"run --task minari:id={dataset_id} --dry-run")
    return process.communicate()[1], process.returncode


@pytest.mark.slow
def test_a_missing_dataset_is_downloaded_whole_or_not_at_all(hub):
    errors, status = plan("lab/other-v0")
    assert (status, list(Path("minari").iterdir())) == (2, []) and "no such dataset" in errors
    good = hub[name := "swing-v0/data/metadata.json"]
    hub[name] = json.dumps(json.loads(good) | {"minari_version": "99.0"}).encode()
    assert "that Minari 99.0 made" in plan("lab/swing-v0")[0] and not any(Path("minari").iterdir())
    hub[name] = good
    shutil.rmtree("hub")
    assert plan("lab/swing-v0")[1] == 0
    assert minari.load_dataset("lab/swing-v0").total_steps == 200


@pytest.mark.parametrize("hub", [("pen-expert", "D4RL/pen/expert-v2")], indirect=True)
@pytest.mark.slow
def test_adroit_downloads_d4rls_dataset_when_it_trains(hub):
    process = spawn("train --task pen-expert --agent bc:steps=1,validations=1,validation_episodes=1 --json")
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert json.loads(output)["data"]["id"] == "D4RL/pen/expert-v2" and Path("minari/D4RL/pen/expert-v2/data").exists()


@pytest.mark.slow
def test_a_missing_dataset_with_no_network(monkeypatch):
    with socket.socket() as closed:  # bound, so that no other program has the port, but not listening
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        errors, status = plan("lab/swing-v0")
    assert status == 2 and "downloading it" in errors and "Retrying" not in errors
    assert list(Path("minari").iterdir()) == []


def test_the_real_cartpole_file_splits_where_its_physics_jumps():
    found = list(d4rl.read(outside("d4rl-style/cartpole_v1.1.0.h5"), 200))
    assert (len(found), sum(episode.terminated for episode in found)) == (1582, 1448)
    for episode in found:
        frames = episode.observations[: -1 if episode.terminated else None]
        assert np.abs(frames[0]).max() <= 0.05
        assert frames[1:, 0] == pytest.approx(frames[:-1, 0] + 0.02 * frames[:-1, 1], abs=1e-5)


@pytest.mark.slow
def test_cql_and_dmbp_train_on_the_real_door_dataset(monkeypatch):
    pytest.importorskip("gymnasium_robotics", reason="Adroit needs gymnasium-robotics")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(outside("minari")))
    line = f"run --task minari:id=D4RL/door/human-v2 --agent {CQL} --defense {DMBP} --attack none --episodes 2 --jobs 1"
    _, defended = cli_json(line)
    assert [used["data"]["steps"] for used in defended["provenance"]["weights"]] == [6729, 6729]
    assert defended["score"] == pytest.approx(100 * (defended["mean"] + 45.807) / (2940.578 + 45.807), abs=1e-3)
