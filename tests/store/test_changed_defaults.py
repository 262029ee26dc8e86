"""A default may change, and no stored result or weight is harmed."""

import sys
from pathlib import Path

import pytest

import robustbench_rl
from helpers import cli, cli_json
from own_code import install, restart, write
from robustbench_rl.registry.discovery import installed

PLUGIN = """
import typing, toy_plugins as toys
from robustbench_rl.plugin import *
class Keys(toys.DriftConfig):
    paper = {"steps": 6}
    steps: int = 4
    validations: int = 2
    validation_episodes: int = 1
    rate: float = RATE
    MORE
@hookimpl
def register_agents():
    return [AgentPlugin(name="pupil", factory=toys.Drift, config=Keys, trainer=Trainer(learner=toys.DriftLearner))]
"""
RUN = "run --task point --attack none --attack bump --episodes 2 --jobs 1 --agent"


@pytest.fixture
def release(project, monkeypatch):
    """Install a version of a plugin that, like a bundled one, goes by its revision and not by its code."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # two versions may have one size and one second

    def upgrade(rate, more=""):
        write({"pupils.py": PLUGIN.replace("RATE", str(rate)).replace("MORE", more)})
        install("pupils")
        installed().homes.clear()

    yield upgrade
    restart()


def files():
    return {
        path: path.read_bytes()
        for each in ("results", "home/weights")
        for path in Path(each).rglob("*.*")
        if path.is_file()
    }


def test_an_old_file_gains_the_keys_that_differ_from_todays_defaults_and_is_reused(release):
    release(0.01)
    old, before = cli_json(f"{RUN} pupil"), files()
    release(0.25)
    opened = robustbench_rl.load_results()
    assert {each.agent for each in opened} == {"pupil:rate=0.01"}
    assert all("pupil:rate=0.01" in each.provenance.command + each.provenance.weights[0].command for each in opened)
    again = cli_json(f"{RUN} pupil:rate=0.01 --no-train")
    assert [each["returns"] for each in again] == [each["returns"] for each in old] and files() == before

    new = cli(f"{RUN} pupil")
    assert "damaged" not in new.stderr and before.items() <= files().items()
    assert sorted(each.agent for each in robustbench_rl.load_results()) == ["pupil"] * 2 + ["pupil:rate=0.01"] * 2


def test_a_value_that_becomes_the_default_leaves_the_spec_and_a_preset_is_only_its_keys(release):
    release(0.01)
    cli_json(f"{RUN} pupil:rate=0.25,steps=6")
    release(0.25)
    assert {each.agent for each in robustbench_rl.load_results()} == {"pupil:steps=6"}
    assert {cell["action"] for cell in cli_json(f"{RUN} pupil:preset=paper --dry-run")} == {"reuse"}


@pytest.mark.parametrize(
    ("key", "same", "other"),
    [
        ("extra: int = 1", "pupil", "pupil:extra=0"),
        ("extra: typing.Annotated[int, Before(0)] = 1", "pupil:extra=0", "pupil"),
    ],
)
def test_a_key_that_a_file_lacks_is_at_its_default_or_at_what_it_was_before(release, key, same, other):
    release(0.01)
    cli_json(f"{RUN} pupil")
    release(0.01, key)
    assert {each.agent for each in robustbench_rl.load_results()} == {same}
    assert {cell["action"] for cell in cli_json(f"{RUN} {same} --dry-run")} == {"reuse"}
    assert {cell["action"] for cell in cli_json(f"{RUN} {other} --dry-run")} == {"train"}
