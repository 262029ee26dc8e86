"""What differs on Windows and macOS, as far as it can be brought about anywhere."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, run


def printed(line, encoding):
    variables = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run([sys.executable, "-m", "robustbench_rl", *line.split()], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(encoding)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["certify --help", "list attacks", "report --format markdown", "report"])
def test_a_character_that_the_encoding_lacks_is_escaped(line):
    run(agent="homing:label=σ-模型", attack=["none", "pgd:eps=0.1"], episodes=2)
    whole, narrow = printed(line, "utf-8"), printed(line, "cp1252")
    lacking = {each for each in whole if each.isalpha() and not each.encode("cp1252", "ignore")}
    assert lacking and all(ascii(each).strip("'") in narrow for each in lacking)


def test_the_apps_settings_are_a_copy_because_windows_checks_out_no_links():
    settings = ROOT / "app" / ".streamlit" / "config.toml"
    assert not settings.is_symlink()
    assert settings.read_bytes() == (ROOT / ".streamlit" / "config.toml").read_bytes()


SPAWNING = """
import multiprocessing, robustbench_rl

def score(jobs):
    results = robustbench_rl.run(agent="homing", attack="uniform:eps=0.1", jobs=jobs, out=str(jobs), quiet=True)
    return results[0].returns

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        alone, shared = pool.map(score, [1, 2])
    print(len(alone), alone == shared)
"""


@pytest.mark.slow
def test_workers_start_from_a_process_that_was_spawned():
    Path("script.py").write_text(SPAWNING)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "8 True\n"
