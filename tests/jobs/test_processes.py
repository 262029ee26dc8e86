"""Real processes: workers, shared folders and interruptions."""

import json
import os
import signal
import subprocess
from pathlib import Path

import minari
import pytest

from helpers import cli, cli_json, spawn, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests send POSIX signals")

GRID = "run --agent homing:fault=noise --defense smoothing:sigma=0.1 --attack pgd --attack mad:eps=0.1 --episodes 10"


def returns(results):
    return [result["returns"] for result in results]


def living(group):
    rows = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True).stdout.splitlines()
    return sum(row.split()[0] == str(group) and not row.split()[1].startswith("Z") for row in rows)


def interrupt(process, how):
    """kill -9 reaches the command alone. Ctrl-C reaches its whole group."""
    assert process.poll() is None
    (os.kill if how == signal.SIGKILL else os.killpg)(process.pid, how)
    _, errors = process.communicate(timeout=60)
    wait_until(lambda: living(process.pid) == 0)
    assert "Traceback" not in errors
    assert process.returncode == (-9 if how == signal.SIGKILL else 130)


@pytest.mark.slow
def test_returns_do_not_depend_on_jobs_and_two_runs_can_share_a_folder():
    runs = [spawn(f"{GRID} --jobs {jobs} --json") for jobs in (2, 1)]
    alone = cli_json(f"{GRID} --jobs 1 --out alone")
    for process in runs:
        printed, errors = process.communicate()
        assert process.returncode == 0 and "Warning" not in errors
        assert returns(json.loads(printed)) == returns(alone)
    assert len([path for path in Path("results").rglob("*") if path.is_file()]) == len(alone) == 6


@pytest.mark.slow
def test_a_crashed_worker_costs_one_cell_and_chatter_stays_off_stdout():
    process = spawn("run --agent homing:fault=crash,fault=print --attack none --episodes 4 --jobs 2 --json")
    crashed, chatty = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert "died, with status 7" in crashed["reason"]
    assert chatty["status"] == "ok"


@pytest.mark.slow
def test_with_one_job_a_segfault_in_scoring_or_training_costs_one_cell():
    agents = (
        "--agent homing:fault=segfault,fault=print --agent drift:steps=2,validations=1,segfault=true,segfault=false"
    )
    process = spawn(f"run {agents} --attack none --episodes 4 --jobs 1 --json")
    printed, errors = process.communicate()
    results = json.loads(printed)
    assert (process.returncode, [each["status"] for each in results]) == (1, ["failed", "ok", "failed", "ok"])
    assert all("Segmentation fault" in each["reason"] for each in results[::2])
    assert "toy_plugins.py" in errors and "chatter" in errors


@pytest.mark.slow
def test_train_names_a_segfault():
    process = spawn("train --agent drift:segfault=true")
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("Error: its worker process died, with status -11 (Segmentation fault")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_worker_that_hangs_in_c_does_not_outlive_the_command(how):
    process = spawn("run --agent homing:fault=hang --attack none --jobs 1")
    wait_until(Path("hanging").exists)
    assert living(process.pid) == 2
    interrupt(process, how)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_run_leaves_no_worker_and_loses_no_cell(how):
    line = "run --agent homing:pause=0,pause=1000 --attack gaussian --jobs 2"
    process = spawn(line)
    wait_until(lambda: list(Path().glob("results/*/*.json")))
    assert living(process.pid) == 3
    interrupt(process, how)
    assert [cell["action"] for cell in cli_json(f"{line} --dry-run")] == ["reuse", "run"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_train_carries_on_to_the_same_weights(how):
    line = "train --agent drift:steps=200,pause=0.01,validations=5"
    process = spawn(line)
    wait_until(lambda: [path for path in Path().glob("home/unfinished/[!.]*") if not path.suffix])
    interrupt(process, how)
    resumed = cli(f"{line} --json")
    assert "Resuming at update" in resumed.stderr
    whole = cli_json(f"{line} --out whole")
    assert len(json.loads(resumed.stdout)["resumed"]) == 1 and whole["resumed"] == []
    for field in ("sha256", "validations"):
        assert json.loads(resumed.stdout)[field] == whole[field]


@pytest.mark.slow
def test_collect_carries_on_to_the_same_dataset():
    line = "collect --agent homing:pause=0.01,fault=noise --steps 800 --id"
    process = spawn(f"{line} mine/cut-v0")
    wait_until(lambda: list(Path().glob("home/unfinished/*/*/1.safetensors")))
    interrupt(process, signal.SIGKILL)
    assert minari.list_local_datasets() == {}
    assert cli_json(f"{line} mine/cut-v0")["sha256"] == cli_json(f"{line} mine/whole-v0")["sha256"]
