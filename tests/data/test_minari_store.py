import errno
import os
import signal
import sys
from pathlib import Path

import minari
import pytest

from helpers import cli, cli_json

LINE = "collect --agent homing --steps 200 --id mine/homing-v0"


def left():
    return [path for path in Path("minari").rglob("*") if path.is_file() or path.name.startswith(".")]


def finishes():
    collected = cli_json(LINE)
    dataset = minari.load_dataset("mine/homing-v0")
    assert (dataset.total_steps, dataset.total_episodes) == (collected["steps"], collected["episodes"])
    assert not list(Path("minari").rglob(".*"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize("room", [100, 20_000])  # too little for a shard, and for the dataset
def test_a_full_disk_gives_one_message_and_leaves_nothing(room):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        done = cli(LINE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    (message,) = [line for line in done.stderr.splitlines() if "Error" in line]
    assert done.exit_code == 1 and "there is no room to write" in message and not left()
    finishes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(monkeypatch, number):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr("robustbench_rl.data.minari_store._declare", lambda _: signal.raise_signal(number))
        done = cli(LINE)
    signal.signal(signal.SIGINT, before)
    assert done.exit_code == 130 and not left()
    finishes()


def test_a_half_written_namespace_and_a_killed_draft_are_cleared(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("minari.namespace.json", type("FullDisk", (), {"dump": full}))
        assert "no room" in cli(LINE).stderr and not left()
    Path("minari/mine/.homing-v0.tmp/data").mkdir(parents=True)
    finishes()
