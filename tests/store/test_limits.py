"""Stored files past the stated limits, and a disk that fills up."""

import errno
import gzip
import json
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, run, score

RAW = {
    "deep": ("revisions", '{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "recursion limit"),
    "lists": ("revisions", '{"a":[' + "[]," * 200_000 + "[]]}", "over 250,000 values"),
    "texts": ("returns", "[" + '"x",' * 300_000 + "1]", "over 250,000 values"),
    "long": ("returns", "[" + "9," * 1_000_000 + "9]", "limit of 1,000,000 returns"),
    "label": ("labels", json.dumps({"agent": "W" * 200_000}), "at most 100000 characters"),
    "bytes": ("reason", " " * 50_000_000 + "null", "limit of 50,000,000 bytes"),
}


@pytest.mark.parametrize("kind", RAW)
@pytest.mark.parametrize("name", ["odd.json", "odd.json.gz"])
def test_a_file_past_a_limit_gets_one_line_and_the_others_are_read(kind, name, capsys):
    key, raw, cause = RAW[kind]
    good = score(agent="homing", episodes=2)
    content = json.dumps(good.model_dump(mode="json") | {key: "@"}).replace('"@"', raw).encode()
    Path("results", name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    assert robustbench_rl.load_results() == [good]
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line and cause in line and len(line) < 200


def test_a_result_at_the_limits_is_read():
    steps = [[-1.2345e-05] * 64] * 1_000
    full = score(agent="homing", episodes=2).scored(
        [-1.0000000000000002e-05] * 1_000_000,
        episodes=1_000_000,
        lengths=[10_000] * 1_000_000,
        terminated=[False] * 1_000_000,
        trace=dict.fromkeys(("true", "delivered", "estimate"), steps),
    )
    full.write(Path("full.json"))
    assert robustbench_rl.load_results("full.json") == [full]


def test_submit_files_nothing_on_a_disk_that_fills_up(monkeypatch):
    run(agent="homing", track="noise")
    write, written = Path.write_bytes, []

    def until_full(path, content):
        written.append(write(path, content[:10] if len(written) == 3 else content))
        if len(written) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", until_full)
    assert "there is no room" in cli("submit results --to board").stderr
    assert not [path for path in Path("board").rglob("*") if path.is_file()]
