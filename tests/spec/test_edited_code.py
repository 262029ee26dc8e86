"""An edit to the user's code gives the new score or a refusal, and never the old score."""

import importlib
import os
import py_compile
import re
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import robustbench_rl
from helpers import run, score
from own_code import ENV, REGISTER, edit, install, restart, write

pytestmark = pytest.mark.usefixtures("project")
POLICY = "from gain import GAIN\ndef make(o, a):\n    return lambda x: GAIN * x\n"
PLUGIN = """
from robustbench_rl import plugin

@plugin.hookimpl
def register_defenses():
    return [plugin.DefensePlugin(name="scale", factory=f"{__name__}.method:Scale")]
"""
METHOD = """
from robustbench_rl import kit

class Scale(kit.Filter):
    def __init__(self, context):
        super().__init__()

    def forward(self, observation, state, context):
        return 2 * observation, None
"""


@pytest.fixture(autouse=True)
def files(project):
    write(
        {
            "envs/__init__.py": REGISTER,
            "envs/paid.py": ENV,
            "wage.py": "WAGE = 1\n",
            "policy.py": POLICY,
            "gain.py": "GAIN = 1\n",
            "scaling/__init__.py": PLUGIN,
            "scaling/method.py": METHOD,
        }
    )
    install("scaling")


CELL = {"task": "gym:id=envs:Paid-v0", "agent": "python:factory=policy.py:make", "defense": "scale", "episodes": 1}
EDITS = [
    ("envs/paid.py", "+ 0", "+ 5", 7),
    ("wage.py", "1", "3", 6),
    ("gain.py", "1", "4", 8),
    ("scaling/method.py", "2 *", "5 *", 5),
]


def mean():
    return score(**CELL).mean


def reload_as_told():
    with pytest.raises(robustbench_rl.InputError, match="older version") as refusal:
        mean()
    exec(re.search("run: (.*)", str(refusal.value))[1], {"importlib": importlib, "sys": sys})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "old", "new", "expected"), EDITS)
def test_a_new_process_scores_an_edit_afresh_and_nothing_else(name, old, new, expected):
    first = score(**CELL)
    write({"unrelated.py": "X = 1"})
    restart()
    assert first.mean == 2 and run(**CELL, attack="none", dry_run=True)[0]["action"] == "reuse"
    edit(name, old, new)
    restart()
    assert mean() == expected
    edit(name, new, old)
    restart()
    assert score(**CELL) == first


@pytest.mark.parametrize(("name", "old", "new", "expected"), EDITS)
def test_the_same_process_refuses_an_edit_until_it_is_reloaded(name, old, new, expected):
    assert mean() == 2
    edit(name, old, new)
    reload_as_told()
    assert mean() == expected
    assert sorted(result.mean for result in robustbench_rl.load_results()) == [2, expected]


@pytest.mark.parametrize("bytecode", [True, False])
@pytest.mark.parametrize(("name", "old", "new", "expected"), EDITS[:2])
def test_an_edit_between_the_users_import_and_the_first_call_is_found(monkeypatch, bytecode, name, old, new, expected):
    monkeypatch.setattr(sys, "dont_write_bytecode", not bytecode)
    importlib.import_module("envs.paid")
    edit(name, old, new)
    reload_as_told()
    assert mean() == expected


def test_reloading_in_the_wrong_order_is_not_enough():
    mean()
    edit("wage.py", "1", "3")
    for name in ("envs.paid", "wage"):
        importlib.reload(sys.modules[name])
    reload_as_told()
    assert mean() == 6


@pytest.mark.parametrize(("name", "old", "new", "expected"), EDITS)
def test_bytecode_that_python_takes_for_current_is_not_run(name, old, new, expected):
    os.utime(name, (10**9, 10**9))
    py_compile.compile(name)
    edit(name, old, new)
    os.utime(name, (10**9, 10**9))
    assert mean() == expected


def test_a_factorys_file_is_run_again_and_a_lone_file_keeps_its_released_identity():
    write({"policy.py": "GAIN = int(open('gain.txt').read())\n" + POLICY.partition("\n")[2], "gain.txt": "1"})
    assert {name for name in score(**CELL).provenance.files if "python" in name} == {"python.factory", "python.policy"}
    write({"gain.txt": "2"})
    assert mean() == 4
    edit("policy.py", "GAIN * x", "-GAIN * x")
    assert mean() == -4


@pytest.mark.parametrize(
    "reading",
    [
        "float(open('late.txt').read())",
        "importlib.import_module('la' + 'te').FACTOR",
        "runpy.run_path('late.py')['FACTOR']",
    ],
)
def test_a_file_that_is_read_only_in_an_evaluation_episode_counts(reading):
    """No replay sees it, because those play validation seeds."""
    write({"late.txt": "1", "late.py": "FACTOR = 1"})
    edit("envs/paid.py", "import gymnasium,", "import importlib, runpy, gymnasium,")
    edit("envs/paid.py", "options=None):\n", f"options=None):\n        self.late = {reading} if seed == 0 else 1\n")
    edit("envs/paid.py", "WAGE * action", "self.late * WAGE * action")
    assert mean() == 2 and run(**CELL, attack="none", dry_run=True)[0]["action"] == "reuse"
    write({"late.txt": "30", "late.py": "FACTOR = 30"})
    restart()
    assert mean() == 60
    first, second = robustbench_rl.load_results()
    assert first.conflicts(second)
    assert robustbench_rl.report("results", format="csv", track="standard").count("version ") >= 2


def test_a_file_that_only_c_code_reads_is_found_by_the_replay():
    def save(value):
        with h5py.File("wage.h5", "w") as file:
            file["wage"] = value

    save(1)
    write({"wage.py": "import h5py\nwith h5py.File('wage.h5') as file:\n    WAGE = int(file['wage'][()])\n"})
    first = score(**CELL)
    restart()
    assert first.provenance.opened == {} and score(**CELL) == first
    victim = {key: CELL[key] for key in ("task", "agent", "defense")} | {"attack": "bump:steps=2", "quiet": True}
    attacker = robustbench_rl.train(**victim)
    save(4)
    restart()
    assert mean() == 8 and robustbench_rl.train(**victim).folder != attacker.folder


READER = """
import pathlib, toy_plugins as toys
from robustbench_rl.plugin import *
class Keys(toys.DriftConfig):
    steps: int = 2
    validations: int = 1
    level: int = 1
def learner(context):
    (pathlib.Path(__file__).parent / f"level{context.config.level}.txt").read_text()
    return toys.DriftLearner(context)
@hookimpl
def register_agents():
    return [AgentPlugin(name="reader", factory=toys.Drift, config=Keys, trainer=Trainer(learner=learner))]
"""


def test_weights_follow_their_own_files_alone_from_any_working_folder(monkeypatch):
    write({"readers.py": READER, "level1.txt": "", "level2.txt": "", "robustbench_rl/level1.txt": "unrelated"})
    install("readers")
    cells, home = {"task": "point", "agent": ["reader", "reader:level=2"], "attack": "none"}, Path.cwd()
    run(**cells, out=home / "results")
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("robustbench_rl")
        assert [each["action"] for each in run(**cells, out=home / "results", dry_run=True)] == ["reuse", "reuse"]
        (home / "level1.txt").write_text("edited")
        assert [each["action"] for each in run(**cells, out=home / "results", dry_run=True)] == ["train", "reuse"]
    assert not any(str(home) in path.read_text() for path in home.rglob("card.json"))


def test_a_result_of_format_1_does_not_say_what_its_attack_read_and_is_scored_afresh():
    cell = {"task": "cartpole-1", "agent": "dqn", "attack": "shift:by=0", "episodes": 1}
    run(**cell)
    (path,) = Path("results").rglob("*.json")
    assert run(**cell, dry_run=True)[0]["action"] == "reuse"
    edit(path, '"format": 2', '"format": 1')
    assert run(**cell, dry_run=True)[0]["action"] == "run"


def test_submit_refuses_a_path_of_this_machine():
    run(agent=f"homing:notes={Path('gain.py').resolve()}", track="noise")
    with pytest.raises(robustbench_rl.InputError, match="would publish the path /"):
        robustbench_rl.submit("results", to="board")


def test_a_reloaded_plugin_is_asked_for_its_components_again():
    write({"scaling/__init__.py": METHOD + PLUGIN.replace('f"{__name__}.method:Scale"', "Scale")})
    assert mean() == 2
    edit("scaling/__init__.py", "2 *", "3 *")
    reload_as_told()
    assert mean() == 3


def test_code_that_is_edited_before_a_cell_imports_it_fails_the_cell(monkeypatch):
    monkeypatch.setattr(
        "robustbench_rl.jobs.runner.require_writable", lambda _: edit("scaling/method.py", "2 *", "55 *")
    )
    (result,) = run(**CELL, attack="none")
    assert result.status == "failed" and f"{Path('scaling/method.py').resolve()} changed" in result.reason


@pytest.mark.slow
def test_workers_agree_on_the_code_and_refuse_another_version(monkeypatch):
    options = CELL | {"attack": ["none", "uniform:eps=0"], "jobs": 2}
    assert [result.mean for result in run(**options)] == [2, 2]
    monkeypatch.setattr("robustbench_rl.jobs.runner.require_writable", lambda _: edit("wage.py", "1", "33"))
    assert all("the code in wage changed" in result.reason for result in run(**options, rerun=True))


@pytest.mark.slow
def test_an_environment_that_is_defined_in_a_notebook_is_scored_afresh_when_it_changes():
    cells = f"""{ENV.replace("from wage import WAGE", "import robustbench_rl")}
gymnasium.register("Paid-v0", Paid, max_episode_steps=1)
for WAGE in (1, 1, 3):
    (result,) = robustbench_rl.run(task="gym:id=Paid-v0", agent={CELL["agent"]!r}, attack="none", jobs=1, quiet=True)
    print(result.mean, len(robustbench_rl.load_results()))
"""
    done = subprocess.run([sys.executable, "-"], input=cells, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["1.0 1", "1.0 1", "3.0 2"], done.stderr
