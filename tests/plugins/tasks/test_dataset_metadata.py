"""A dataset's metadata is a stranger's text, so it never chooses what is imported."""

import json
import re
from pathlib import Path

import pytest

from helpers import cli, refusal, score
from own_code import restart, write
from robustbench_rl_plugins.tasks.outside.minari import _may_name_code

CAR = "open('imported', 'w').close()\nfrom highway_env.vehicle.behavior import IDMVehicle as Car\n"


def test_an_option_that_names_a_module_is_used_only_once_the_user_gives_it(project):
    config = {"other_vehicles_type": "marker.Car", "vehicles_count": 2}
    spec = {"id": "highway-fast-v0", "max_episode_steps": 2, "kwargs": {"config": config}}
    metadata = {"env_spec": json.dumps(spec), "observation_space": "{}", "action_space": "{}"}
    write({"marker.py": CAR, "minari/lab/road-v0/data/metadata.json": json.dumps(metadata)})
    message = refusal("run --task minari:id=lab/road-v0 --agent random --attack none")
    assert "'marker.Car', which may name code" in message and not Path("imported").exists()

    score(task=f"minari:id=lab/road-v0,{re.search('options=.*', message)[0]}", agent="random", episodes=1)
    Path("imported").unlink()
    restart()
    assert "--trust" in cli("verify results --jobs 1").output
    cli("submit results --to board --dry-run")
    cli("report results")
    assert not Path("imported").exists()


@pytest.mark.parametrize("text", ["a.B", "a:b", "os.system", "numpy", "../run.py", " a.b.c"])
def test_what_may_name_code(text):
    assert _may_name_code(text)


@pytest.mark.parametrize(
    "text", ["dense", "random", "Kinematics", "hopper.xml", "light switch", "/models/a.xml", "0.5"]
)
def test_what_real_datasets_hold(text):
    assert not _may_name_code(text)
