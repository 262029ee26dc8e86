"""The examples of docs/plugins.md, saved and run as the page says."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import robustbench_rl
from helpers import ROOT, cli
from own_code import restart, write
from robustbench_rl import testing
from robustbench_rl.plugin.hooks import Hooks
from robustbench_rl.registry.discovery import installed

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8"), re.S)
FILES = {code.splitlines()[0].removeprefix("# "): code for language, code in BLOCKS if language in ("python", "toml")}
COMMANDS = [line for language, code in BLOCKS if language == "sh" for line in code.splitlines()]
ENTRY_POINTS = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"]["robustbench_rl"]


@pytest.fixture(autouse=True)
def examples(project):
    lines = [f"{name} = {module}" for name, module in ENTRY_POINTS.items()]
    metadata = {
        "examples-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: examples\nVersion: 1\n",
        "examples-1.dist-info/entry_points.txt": "\n".join(["[robustbench_rl]", *lines]),
    }
    write(FILES | metadata | {"examples/__init__.py": ""})
    restart()


@pytest.mark.slow
def test_every_hook_has_an_example_and_every_example_conforms():
    assert {f"examples/{name}.py" for name in ENTRY_POINTS} == FILES.keys() - {"pyproject.toml"}
    hooks = {name for name in vars(Hooks) if name.startswith("register_")}
    assert hooks == set(re.findall(r"def (register_\w+)", "".join(FILES.values())))
    assert not installed().problems
    plugins = [plugin for plugin, package in installed().packages.items() if package == "examples"]
    assert len(plugins) == len(ENTRY_POINTS) + 1  # the zoo is no component, and there are three faults
    for plugin in plugins:
        testing.assert_conforms(plugin.name, kind=plugin.kind)


@pytest.mark.parametrize("name", ["skew", "learned"])
def test_a_trained_attack_takes_under_60_lines(name):
    assert len(FILES[f"examples/{name}.py"].splitlines()) < 60


@pytest.mark.slow
def test_the_commands_run_and_the_methods_do_what_the_page_says():
    for line in COMMANDS:
        one_process = " --jobs 1" if line.split()[1] in ("run", "certify") else ""
        done = cli(line.removeprefix("robustbench-rl ") + one_process)
        assert done.exit_code == 0, done.output
    results = robustbench_rl.load_results()
    assert {result.status for result in results} == {"ok"}
    means = {(r.agent, r.defense, r.attack.partition(":")[0]): r.mean for r in results}
    attacked = {
        attack: mean for (agent, defense, attack), mean in means.items() if (agent, defense) == ("clone", "none")
    }
    assert attacked["none"] > means["random", "none", "none"] / 5
    assert means["steady", "none", "none"] > means["steady", "none", "pgd"]
    assert means["clone", "denoise", "gaussian"] < attacked["gaussian"]
    assert all(attacked[name] < attacked["uniform"] for name in ("fgsm", "skew", "learned", "strongest")), attacked
    assert list(Path("examples/weights").glob("drift/clone*/card.json"))

    victim = robustbench_rl.load_victim(agent="clone", defense="denoise", train=False)
    true = torch.tensor(np.concatenate([episode.observations for episode in victim.task.dataset.load()])).float()
    noisy = true + 0.3 * torch.randn(true.shape, generator=torch.Generator().manual_seed(0))
    assert (victim.step(noisy)[0].policy_input - true).norm() < 0.8 * (noisy - true).norm()
