import importlib
import sys
import tomllib
from pathlib import Path

import pytest

from helpers import cli, run
from robustbench_rl import testing
from robustbench_rl.cli.authoring import TEMPLATES


def written(example):
    name = f"my-{example}"
    assert cli(f"new-plugin {name} --kind {example}").exit_code == 0
    sys.path.append(str(Path(name).resolve()))
    module = importlib.import_module(f"robustbench_rl_{name.replace('-', '_')}")
    (plugin,) = getattr(module, f"register_{TEMPLATES[example]}s")()
    return plugin


@pytest.fixture(autouse=True)
def forget_modules():
    yield
    for name in [name for name in sys.modules if name.startswith("robustbench_rl_my_")]:
        del sys.modules[name]


@pytest.mark.parametrize("example", TEMPLATES)
def test_each_template_conforms(example):
    testing.assert_conforms(written(example))


def test_installing_a_template_asks_the_index_for_pytest_alone():
    written("defense")
    project = tomllib.loads(Path("my-defense/pyproject.toml").read_text())["project"]
    assert project["dependencies"] + project["optional-dependencies"]["test"] == ["pytest"]


def test_the_trained_attack_is_short_and_does_more_harm_than_noise():
    clean, noisy, trained = run(agent="homing", attack=["none", "uniform:eps=0.1", written("trained-attack")])
    assert clean.mean - trained.mean > 2 * (clean.mean - noisy.mean) > 0
    lines = [line for path in Path().glob("*/robustbench*/*.py") for line in path.read_text().splitlines()]
    assert sum(map(bool, lines)) < 60
