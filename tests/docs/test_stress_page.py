"""docs/stress.md, run as it is written, but in this process and on one core."""

import re
from pathlib import Path

import pytest

from helpers import ROOT, cli


def shell(code):
    """The outcome of the first command that fails, or of the last."""
    for command in code.replace("\\\n", " ").split("&&"):
        line = command.strip().removeprefix("robustbench-rl ")
        if (done := cli(line if line.startswith("compare") else f"{line} --jobs 1")).exit_code:
            break
    return done


@pytest.mark.slow
def test_a_checkpoint_gets_its_report_and_a_damaged_one_fails_the_gate():
    baselines = pytest.importorskip("stable_baselines3")
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/stress.md").read_text(encoding="utf-8"), re.S)
    script, stress, suite, release, gate = blocks
    exec(script, {})
    Path("gate.toml").write_text(suite)
    for done in map(shell, (stress, release, gate)):
        assert done.exit_code == 0 and "Warning" not in done.stderr, done.stderr
    assert "not significantly worse" in done.stdout
    page = Path("report.html").read_text(encoding="utf-8")
    assert "3 of 3 faults" in page and "Sensors against faults" in page and "this episode returns" in page

    model = baselines.PPO.load("model.zip", device="cpu")
    model.policy.action_net.weight.data.neg_()
    model.save("model.zip")
    done = shell(gate)
    assert done.exit_code == 1 and "are significantly worse" in done.stdout
