"""Record the files that a release stores, and its docs' examples, in a new folder under tests/stored/.

Usage, in a clone of that release, with it installed: python tests/promises/record_release.py NAME

The tests beside this file then hold every later version to it. A recording is never edited or made again.
"""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import released_program
from typer.testing import CliRunner

import robustbench_rl
from robustbench_rl.cli import app

SITE = Path(__file__).resolve().parent / "site"
STORED = SITE.parents[1] / "stored"

HERE = "--device cpu --jobs 1"
READY = f"{HERE} --no-train"  # so that weights which are no longer found fail a test at once
TINY = "steps=20,validations=1,validation_episodes=1"
PENDULUM = "minari:id=released/pendulum-v0"
MAKING = [
    "collect --task gym:id=Pendulum-v1,horizon=10 --agent random --steps 20 --id released/pendulum-v0 --device cpu",
    "collect --task slide --device cpu",
    f"train --task {PENDULUM} --agent bc:hidden=8,{TINY} --device cpu",
    "train --task slide --agent mimic --device cpu",
    "train --task slide --defense blend --device cpu",
    "train --task slide --defense jitter --device cpu",
]
BUNDLED = [
    f"run --task cartpole-1 --defense camp --attack none --attack pgd:eps=0.2 --episodes 2 {READY}",
    f"run --task hopper-medium-replay --agent cql --defense dmbp --attack mad --no-baseline --episodes 1 {READY}",
    f"run --task {PENDULUM} --agent bc:hidden=8,{TINY} --attack mask:dims=1 --attack minq:eps=0.1 --episodes 2 --trace "
    f"--protocol paper --seed 1 {READY}",
    f"certify --task cartpole-1 --defense camp --episodes 20 --radius 0.2 --target 100 {READY}",
]
THIRD_PARTY = f"run --task slide --defense blend --defense jitter --track standard {HERE}"
UNFINISHED = "train --task slide --agent mimic:seed=1 --device cpu"


def invoke(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, f"{line}\n{result.output}"
    return result


def printed(line):
    return json.loads(invoke(f"{line} --json").stdout)


@contextmanager
def new_folder():
    """Work in an empty folder, which also holds the cache and Minari's datasets."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ):
        os.environ.update(ROBUSTBENCH_RL_HOME=f"{folder}/home", MINARI_DATASETS_PATH=f"{folder}/minari")
        yield


def examples(clone):
    """The commands in the docs' shell blocks, and the blocks whose first line names the file to save them as."""
    pages = [clone / "README.md", clone / "CONTRIBUTING.md", *sorted(clone.glob("docs/**/*.md"))]
    blocks = [each for page in pages for each in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S)]
    scripts = "".join(code.replace("\\\n", "") for language, code in blocks if language == "sh")
    lines = re.findall(r"(?:^|/)robustbench-rl (.*)", scripts, re.M)
    return {
        "commands": [*dict.fromkeys(shlex.join(shlex.split(line, comments=True)) for line in lines)],
        "files": {name[1]: code for _, code in blocks if (name := re.match(r"# (\S+\.(py|toml))\n", code))},
    }


def record(folder):
    found = {"examples": examples(Path.cwd())}
    with new_folder():
        found["program"] = released_program.main()
    with new_folder():
        for line in [*MAKING, *BUNDLED, THIRD_PARTY]:
            invoke(line)
        found["resumed"] = printed(f"{UNFINISHED} --out whole")["validations"]
        with patch.dict(os.environ, MIMIC_STOP="30"):
            invoke(UNFINISHED, status=130)
        for name in ("results", "home", "minari"):
            shutil.copytree(name, folder / name, ignore=shutil.ignore_patterns("*.lock"))
    for part, value in found.items():
        (folder / f"{part}.json").write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    sys.path.append(str(SITE))
    print(f"Recording {Path(robustbench_rl.__file__).parent} as release {name}")
    (STORED / f"release-{name}").mkdir()
    record(STORED / f"release-{name}")
