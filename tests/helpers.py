import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from typer.testing import CliRunner

import robustbench_rl
from robustbench_rl import kit, plugin
from robustbench_rl.cli import app
from robustbench_rl.spec.catalog import Catalog

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")


def cli(line):
    """Run a command in this process. Whatever its exit status, it must not end in an exception."""
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert "Traceback" not in result.output
    return result


def cli_json(line, status=0):
    result = cli(f"{line} --json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def refusal(line):
    """The one message of a command that exits with status 2."""
    result = cli(line)
    assert result.exit_code == 2, result.output
    (message,) = [text for text in result.stderr.splitlines() if text.startswith("Error")]
    return message


def spawn(line):
    """Start a command as a user would, in a process group of its own."""
    words = [sys.executable, "-m", "robustbench_rl", *shlex.split(line)]
    # A shell's background jobs ignore SIGINT, and so would their children. A handled signal is not inherited.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, start_new_session=True)
    finally:
        signal.signal(signal.SIGINT, previous)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def run(**options):
    return robustbench_rl.run(**{"jobs": 1, "quiet": True, "baseline": False, "device": "cpu"} | options)


def score(**options):
    (result,) = run(**{"attack": "none"} | options)
    assert result.status == "ok", result.reason
    return result


def task_of(spec):
    return Catalog().tasks(spec)[0].built


def spaces_task(shape, discrete, **fields):
    """A task with no environments: four discrete actions, or the two continuous ones of Lopsided-v0."""
    actions = Discrete(4) if discrete else Box(np.float32([-1, 0]), np.float32([3, 0.5]))
    frames = Box(-np.inf, np.inf, tuple(shape))
    return plugin.Task(
        env_id="Made", make_envs=None, observation_space=frames, action_space=actions, horizon=9, **fields
    )


def rng(size, seed=0):
    return kit.Rng(torch.Generator().manual_seed(seed), torch.arange(size), size)


class Recorder(kit.Filter):
    """Passes observations on, and logs those that reach the real victim. For attacks that do not probe."""

    def __init__(self):
        super().__init__()
        self.log = []

    def __deepcopy__(self, memo):
        return self

    def forward(self, observation, state, context):
        self.log.append((observation.clone(), context))
        return observation, None


def outside(name):
    """A file that someone else made. They are not part of this project, so tests that need one may skip."""
    path = Path(os.environ.get("ROBUSTBENCH_RL_OUTSIDE", ROOT.parent / "shared" / "outside"), name)
    if not path.exists():
        pytest.skip(f"{name} is absent: set ROBUSTBENCH_RL_OUTSIDE to a folder that has it")
    return path
