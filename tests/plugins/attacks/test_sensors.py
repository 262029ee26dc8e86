"""Named sensors, and the keys `sensors` and `scale`."""

import dataclasses
import pickle
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import robustbench_rl
import toy_plugins
from helpers import ROOT, cli_json, refusal, run, score, spaces_task, task_of
from robustbench_rl import plugin
from robustbench_rl.errors import InputError
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.catalog import Catalog

TASK = spaces_task([3], False, sensors={"height": "m", "hip_angle": "rad", "speed": "m/s"})
CLEAN = "sensor,size\nheight,0.5\nhip_angle,0.025\nspeed,2\n"


def sizes(content, keys=""):
    Path("scale.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Catalog().attacks(f"bias:eps=1,scale=scale.csv{keys}", TASK)[0].threat.sensor_sizes


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "speed,2\nheight,.5\nhip_angle,2.5E-02",
        b"Title;;\nRevision;3;\n;;\nSensor;Unit;Size\nHeight;m;0,5\n;;\nHip angle;rad;0,025\nSpeed;m/s;2\nZo\xeb;;",
        'name,tolerance,rate\nheight,"0,5",100\nhip_angle,"0,025",200\nspeed,±2,50\n',
        ",sensor,value\n0,height,0.5\n1,hip_angle,0.025\n2,speed,2\n",
        "index,size\n2,2\n0,0.5\n1,0.025\n",
        "height,hip_angle,speed\n0.5,0.025,2\n",
        "height  0.5\nhip_angle 0.025\nspeed   2\n",
    ],
)
def test_a_scale_file_is_read_however_it_was_saved(content):
    assert sizes(content) == "0.5/0.025/2"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (CLEAN.replace("speed", "sped"), "line 4, Made has no sensor 'sped'. Did you mean 'speed'"),
        (CLEAN.replace("height", "mass,1\nheight"), "line 2, Made has no sensor 'mass'"),
        (CLEAN.replace("speed,2\n", ""), "no size for speed"),
        (CLEAN + "height,1\n", "height has a size already"),
        (CLEAN.replace("2\n", "-2\n"), "0 or more, not '-2'"),
        (CLEAN.replace("2\n", "\n"), "line 4, the size must be"),
        (CLEAN.replace("2\n", "2%\n"), "not '2%'"),
        (CLEAN.replace("2\n", '"1,250"\n'), "decimals or thousands"),
        (CLEAN.replace(".", ","), "decimal commas"),
        ("sensor,low,high\nheight,1,5\nhip_angle,1,5\nspeed,1,5\n", "several columns"),
        (
            "sensor,size,unit\nheight,1,m\nhip_angle,2,deg\nspeed,1,m/s\n",
            "in deg, and the task observes hip_angle in rad",
        ),
        ("1,0.5\n2,0.025\n3,2\n", "Indices run from 0 to 2"),
        ("height,0\nhip_angle,0\nspeed,0\n", "nothing could change"),
        ("", "names no sensor"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_a_scale_file_that_does_not_fit_is_refused_with_the_cause(content, problem):
    with pytest.raises(InputError, match=problem):
        sizes(content)


def test_a_scale_file_needs_only_the_chosen_sensors():
    assert sizes("speed,2\n", ",sensors=speed") == sizes(CLEAN, ",sensors=2") == "0/0/2"


@pytest.mark.parametrize(
    ("attack", "problem"),
    [
        ("bias:eps=1,sensors=pole_angel", "Did you mean 'pole_angle'"),
        ("pgd:eps=1,sensors=0/4", "Indices run from 0 to 3"),
        ("gaussian:eps=1,scale=absent.csv", "no such file"),
        ("bias:eps=1,sensor_sizes=1/2", "must be 4 numbers"),
        ("bias:eps=1,sensor_sizes=1/2/3/4,units=policy-std", "leave out units"),
        ("uniform:eps=1,on=actions,sensors=0", "are for observations"),
        ("action-delay:steps=1,sensors=0", "no key 'sensors'"),
        ("mad:eps=1,on=actions", "no key 'on'"),
    ],
)
def test_keys_that_do_not_fit_refuse_the_whole_command(attack, problem):
    assert problem in refusal(f"run --task cartpole-1 --agent random --attack none --attack {attack}")
    assert not Path("results").exists()


def test_every_attack_on_observations_takes_the_keys():
    without = {
        name for name, each in installed().all(plugin.AttackPlugin).items() if "scale" not in each.config.model_fields
    }
    assert without == {"none", "action-noise", "action-delay", "action-gain", "physics", "push"}


def test_a_config_that_has_gained_the_keys_can_be_pickled():
    config = Catalog().attacks("bump:sensors=speed", TASK)[0].config
    assert pickle.loads(pickle.dumps(config)) == config and isinstance(config, toy_plugins.BiasConfig)


def test_the_commands_on_the_page_can_run():
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/faults.md").read_text(encoding="utf-8"), re.S)
    Path("tolerances.csv").write_text(dict(blocks)["csv"])
    lines = [code.strip().removeprefix("robustbench-rl ") for language, code in blocks if language == "sh"]
    assert len(lines) == 4
    assert {cell["action"] for line in lines for cell in cli_json(f"{line} --dry-run")} == {"run"}


def test_sensors_have_one_spelling_and_keys_name_a_dicts_groups():
    assert Catalog().attacks("bias:eps=1,sensors=2/HEIGHT/speed", TASK)[0].spec == "bias:eps=1,sensors=height/speed"
    layout = Dict({"arm": Box(-1, 1, (2,)), "gear": Discrete(2), "load": Box(-1, 1, (1,))})
    task = spaces_task([5], False, observation_layout=layout)
    assert Catalog().attacks("delay:steps=1,sensors=load/arm.1/0", task)[0].threat.sensors == "arm/load"
    assert Catalog().attacks("delay:steps=1,sensors=1", task)[0].threat.sensors == "arm.1"
    with pytest.raises(InputError, match="lets no attack change"):
        Catalog().attacks("delay:steps=1,sensors=gear", task)
    with pytest.raises(InputError, match="as many different sensor names"):
        _ = dataclasses.replace(TASK, sensors=["a", "b", "B"]).sensor_names


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah", "ant"])
def test_a_robots_sensors_are_named_for_what_mujoco_says_that_they_are(name):
    task = task_of(name)
    model = gymnasium.make(task.env_id).unwrapped.model
    hinges = [model.joint(i) for i in range(model.njnt) if model.jnt_type[i] == 3]
    skipped = model.nq + model.nv - len([each for each in task.sensor_names if not each.startswith("contact")])
    for joint in hinges:
        angle, speed = (task.sensor_names[at - skipped] for at in (joint.qposadr[0], model.nq + joint.dofadr[0]))
        assert angle.replace("angle", "velocity") == speed and (task.sensors[angle], task.sensors[speed]) == (
            "rad",
            "rad/s",
        )
        assert joint.name == "rooty" or angle.split("_")[-2] in joint.name
    assert task_of(f"gym:id={task.env_id}").sensors == task.sensors


@pytest.mark.parametrize("name", ["door", "hammer", "pen", "relocate"])
def test_a_hands_sensors_read_the_joints_that_they_name(name):
    pytest.importorskip("gymnasium_robotics")
    task = task_of(f"{name}-expert")
    with task.make_rendering_env() as env:
        env.reset(seed=0)
        seen = dict(zip(task.sensor_names, env.step(np.ones(task.action_size, np.float32))[0], strict=True))
        joints = {"wrist.1": "WRJ1", "little_finger.4": "LFJ4", "thumb.0": "THJ0"}
        assert [seen[each] for each in joints] == [env.unwrapped.data.joint(each).qpos[0] for each in joints.values()]


def test_an_environment_names_its_own_sensors_and_a_changed_one_loses_the_usual_names():
    env = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda x: x[::-1].copy(), None)
    assert task_of(env).sensor_names == ("0", "1", "2", "3")
    env.sensor_names = ["d", "c", "b", "a"]
    assert score(task=env, agent="random", attack="bias:eps=1,sensors=1", episodes=2).attack == "bias:eps=1,sensors=c"


@pytest.mark.parametrize(
    "attack", ["bias:eps=2", "uniform:eps=2", "bump:eps=2,steps=2", "best:eps=2,members=uniform bump"]
)
def test_an_attack_keeps_to_each_sensors_size_and_so_do_an_ensembles_members(attack):
    Path("scale.csv").write_text("0,0\n1,0.125\n")
    result = score(agent="homing", attack=f"{attack},scale=scale.csv", episodes=2, trace=True)
    error = np.abs(np.subtract(result.trace.delivered, result.trace.true)).max(0)
    assert error[0] == 0 and 0 < error[1] < 0.2501 and result.threat.max_used < 2.0001


def test_a_result_goes_by_the_scale_files_numbers_and_not_by_its_name():
    for name, text in {"a.csv": "0,1\n1,2\n", "b.csv": "sensor;size\n1;2,0\n0;1\n"}.items():
        Path(name).write_text(text)
    cell = {"agent": "homing", "episodes": 4}
    first, second = (score(attack=f"bump:steps=2,scale={name}", **cell) for name in ("a.csv", "b.csv"))
    assert first.provenance.attacker == second.provenance.attacker and len(robustbench_rl.load_results()) == 1
    Path("a.csv").write_text("0,2\n1,1\n")
    others = run(attack=["bump:steps=2,scale=a.csv", "bump:steps=2,sensors=0", "bump:steps=2"], **cell)
    assert len({each.provenance.attacker.key for each in (first, *others)}) == 4
    assert len({each.threat.model for each in (first, *others)}) == 4
    assert not any(one.threat.contains(other.threat, 9) for one in others for other in (first, *others) if other != one)
    assert "bump:scale=a.csv,sensor_sizes=1/2,steps=2" in {each.attack for each in robustbench_rl.load_results()}
