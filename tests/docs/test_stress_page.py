"""docs/stress.md, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT


@pytest.mark.slow
def test_a_checkpoint_gets_its_report_and_a_damaged_one_fails_the_gate(monkeypatch):
    baselines = pytest.importorskip("stable_baselines3")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/stress.md").read_text(encoding="utf-8"), re.S)
    script, stress, suite, release, gate = (code for _, code in blocks)
    exec(script, {})
    Path("gate.toml").write_text(suite)
    for command in (stress, release, gate):
        done = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert "not significantly worse" in done.stdout
    page = Path("report.html").read_text(encoding="utf-8")
    assert "3 of 3 faults" in page and "Sensors against faults" in page and "this episode returns" in page

    model = baselines.PPO.load("model.zip", device="cpu")
    model.policy.action_net.weight.data.neg_()
    model.save("model.zip")
    done = subprocess.run(["sh", "-c", gate], capture_output=True, text=True)
    assert done.returncode == 1 and "are significantly worse" in done.stdout
