"""The commands and plugins in each release's docs, as they were written. A command that would be costly is planned."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
import torch
import typer
from record_release import STORED, invoke

from helpers import ROOT
from own_code import restart, write
from robustbench_rl import testing
from robustbench_rl.cli import app
from robustbench_rl.registry.discovery import installed

RECORDED = {path.parent.name: json.loads(path.read_text("utf-8")) for path in STORED.glob("release-*/examples.json")}
PLANNED = ("run", "certify", "train")
# These need a checkpoint, weights, a dataset, a file or a cluster from the reader, so only their options are checked.
SUPPLIED = ("sb3:path=", "minari:id=mine", "--no-train", "--returns", "--cluster")


@pytest.fixture(params=RECORDED)
def commands(request, project):
    """With every example saved and installed as the docs say."""
    commands, files = RECORDED[request.param]["commands"], RECORDED[request.param]["files"]
    started = [shlex.split(line)[1] for line in commands if line.startswith("new-plugin")]
    for line in commands:
        if line.startswith("new-plugin") and "clone" not in line:  # docs/plugins.md has an agent of that name too
            invoke(line)
    write(files | {"examples/__init__.py": "", "highway.json": '{"config": {"duration": 5}}'})
    torch.save(torch.nn.Linear(11, 3).state_dict(), "weights.pt")
    Path("leaderboards").mkdir()
    Path("leaderboards/suites").symlink_to(ROOT / "leaderboards/suites")
    for folder in [Path(), *filter(Path.is_dir, map(Path, started))]:
        package = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        points = [f"{name} = {module}" for name, module in package["entry-points"]["robustbench_rl"].items()]
        info = f"{package['name']}-1.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {package['name']}\nVersion: 1\n"
        write({f"{info}/METADATA": metadata, f"{info}/entry_points.txt": "\n".join(["[robustbench_rl]", *points])})
        for module in folder.glob("robustbench_rl_*") if folder.name else ():
            module.rename(module.name)
    restart()
    return commands


@pytest.mark.slow
def test_every_plugin_conforms(commands):
    assert not installed().problems
    theirs = [plugin for plugin, name in installed().packages.items() if name not in ("robustbench-rl", "toy-plugins")]
    assert {"drift", "strongest", "kinematic", "calm", "jolt"} <= {plugin.name for plugin in theirs}
    for plugin in theirs:
        testing.assert_conforms(plugin.name, kind=plugin.kind)


@pytest.mark.slow
def test_every_command_is_understood(commands):
    group = typer.main.get_command(app)
    for line in commands:
        name, *words = shlex.split(line)
        if name in PLANNED and not any(each in line for each in SUPPLIED):
            cells = json.loads(invoke(f"{line} --dry-run --json").stdout)
            assert name == "train" or any(cell["action"] != "skip" for cell in cells), line
        else:
            group.commands[name].make_context(name, words)
