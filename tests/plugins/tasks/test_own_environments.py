"""Options, factories, live environments and Dict observations, against Gymnasium played by hand."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import robustbench_rl
from helpers import Recorder, cli, cli_json, refusal, run, score, task_of
from robustbench_rl import InputError, kit, plugin
from robustbench_rl.board.boards import boards
from robustbench_rl_plugins.tasks.outside import GymConfig, options

FACTORY = """
import gymnasium
from lab_scale import SCALE

def make(g=10.0):
    env = gymnasium.make("Pendulum-v1", g=g, max_episode_steps=10)
    return gymnasium.wrappers.TransformReward(env, lambda reward: SCALE * reward)

ONE = make()
same = lambda: ONE
several = lambda: gymnasium.make_vec("Pendulum-v1", 2)
needy = lambda size: make()
"""
IDLE = "import torch\nmake = lambda seen, actions: lambda x: {} + 0 * x[:, : actions.shape[0]]\n"


def idle(size):
    return lambda x: torch.zeros(len(x), size)


def by_hand(env, seed=0, action=None):
    env.reset(seed=seed)
    total, ended = 0.0, False
    while not ended:
        _, reward, *endings, _ = env.step(np.zeros(env.action_space.shape, np.float32) if action is None else action)
        total, ended = total + reward, any(endings)
    return pytest.approx(total)


@pytest.fixture
def factory(project):
    Path("lab_env.py").write_text(FACTORY)
    Path("lab_scale.py").write_text("SCALE = 2")
    Path("idle.py").write_text(IDLE.format(0))
    return "python:factory=lab_env.py:make"


def test_options_reach_the_environment_and_the_result_however_they_are_typed():
    Path("Mine.JSON").write_text('{"max_episode_steps": 7, "g": 2}', encoding="utf-8-sig")
    typed = ['"g=2, max_episode_steps=7"', "\"{'max_episode_steps':7,'g':2}\"", "Mine.JSON"]
    (result,) = run(
        task=[f"gym:id=Pendulum-v1,options={each}" for each in typed], agent=idle(1), attack="none", episodes=1
    )
    assert result.returns == [by_hand(gymnasium.make("Pendulum-v1", g=2, max_episode_steps=7))]
    assert result.configs["task"]["options"] == "g=2, max_episode_steps=7"


def test_ant_with_contact_forces_and_highway_with_a_nested_config():
    assert task_of("gym:id=Ant-v4").observation_space.shape == (27,)
    assert task_of("gym:id=Ant-v4,options=use_contact_forces=TRUE").observation_space.shape == (111,)
    config = {"duration": 2, "vehicles_count": 3, "observation": {"type": "Kinematics", "vehicles_count": 3}}
    result = score(task=f'gym:id=highway-fast-v0,options="config={config}"', agent="constant:action=0", episodes=1)
    assert task_of(result.task).observation_space.shape == (3, 5)
    assert result.returns == [by_hand(gymnasium.make("highway-fast-v0", config=config), action=0)]


texts = st.text("a'\"=,:\\\n é", max_size=4)
plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
nested = st.recursive(
    plain, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(texts, inner), max_leaves=5
)


@given(st.dictionaries(st.sampled_from(["g", "config", "true"]), nested, max_size=3))
def test_spelling_options_loses_nothing(values):
    text = options.canonical(repr(values))
    assert options.read(text) == values and options.canonical(text) == text


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("gym:id=Pendulum-v1,options=gravity=2", "unexpected keyword argument 'gravity'. Correct the options"),
        ("gym:id=Pendulum-v1,options=\"g=open('ran', 'w')\"", "Write plain values"),
        ('gym:id=Pendulum-v1,options="g=1, g=2"', "twice"),
        ("gym:id=Pendulum-v1,options=gone.json", "cannot read gone.json"),
        ("gym:id=Pendulum-v1,attackable=observation", "has no keys"),
        ("gym:id=parking-v0,attackable=observations", "Did you mean 'observation'?"),
        ("python:factory=lab_env.py:same", "the same environment at each call"),
        ("python:factory=lab_env.py:several", "one gymnasium.Env, not SyncVectorEnv"),
        ("python:factory=lab_env.py:needy", "'size'. Give its arguments as options="),
        ("python:factory=lab_env.py:mak", "no function 'mak'"),
        ("python:factory=lab_env.py:make,horizon=11", "cuts episodes at 10 steps"),
        ("python:factory=gone.py:make", "gone.py"),
    ],
)
def test_a_refusal_names_its_cause(factory, task, message):
    with pytest.raises(InputError) as refused:
        run(task=task, agent="random", attack="none")
    assert message in str(refused.value) and not Path("ran").exists()


def test_only_options_with_text_need_trust():
    assert not GymConfig(id="Ant-v4", options="a=True, config={'lanes': [1, 2.5]}").names_code()
    Path("trap.py").write_text("open('ran', 'w')")
    cli_json("run --task gym:id=Pendulum-v1,horizon=3,options=g=2 --agent random --attack none --episodes 2")
    assert [verdict.status for verdict in robustbench_rl.verify("results", jobs=1)] == ["agrees"]
    (path,) = Path("results").rglob("*.json")
    stored = json.loads(path.read_text())
    stored["task"] = "gym:id=highway-fast-v0,options=\"config={'other_vehicles_type': 'trap.Car'}\""
    stored["configs"]["task"] = {}
    path.write_text(json.dumps(stored))
    assert "--trust" in cli("verify results").output and not Path("ran").exists()


def test_a_file_among_the_options_is_hashed():
    model = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
    hashes = []
    for text in (model, model.replace('gear="200.0"', 'gear="100.0"')):
        Path("mine.xml").write_text(text)
        hashes.append(task_of("gym:id=Hopper-v5,options=xml_file='./mine.xml'").hashes)
    assert hashes[0] != hashes[1]


def test_a_factory_is_scored_reused_and_scored_afresh_after_an_edit(factory):
    task = f"{factory},options=g=2,reward=wrapped"
    asked = {"task": task, "agent": "python:factory=idle.py:make", "attack": "none", "episodes": 1}
    first = score(**asked)
    assert first.mean / 2 == by_hand(gymnasium.make("Pendulum-v1", g=2, max_episode_steps=10))
    assert run(**asked, dry_run=True)[0]["action"] == "reuse"
    Path("lab_env.py").write_text(FACTORY.replace("SCALE * reward", "3 * SCALE * reward"))
    assert score(**asked).mean == pytest.approx(3 * first.mean)


def test_python_agents_and_others_share_a_python_tasks_board(factory):
    Path("pushy.py").write_text(IDLE.format(1))
    agents = ["python:factory=idle.py:make", "python:factory=pushy.py:make", "random"]
    (board,) = boards(("", each) for each in run(task=factory, agent=agents, attack="none", episodes=2))
    assert len(board.entries) == 3


def test_a_live_environment_keeps_the_changes_to_its_model():
    def light():
        env = gymnasium.make("Hopper-v5", max_episode_steps=15)
        env.unwrapped.model.opt.gravity[:] = 4, 0, -2
        return env

    result = score(task=light(), agent=idle(3), episodes=2)
    assert result.returns == [by_hand(light(), seed) for seed in (0, 1)]
    assert result.returns[0] != by_hand(gymnasium.make("Hopper-v5", max_episode_steps=15))
    assert result.provenance.env_id == "Hopper-v5" and "mujoco" in result.provenance.versions


def test_a_live_environment_whose_copies_would_be_wrong_is_refused():
    inner = gymnasium.make("Pendulum-v1")
    leaky = gymnasium.wrappers.TransformReward(inner, lambda _: getattr(inner.unwrapped, "state", [0])[0])
    with pytest.raises(InputError, match=r"plays differently from its copy.*python:factory"):
        run(task=leaky, agent=idle(1))


class Errand(gymnasium.Env):
    """Its observations never change: 1 and 2 under `goal`, and 3, 4 and 5 under `sensors`."""

    observation_space = gymnasium.spaces.Dict(
        {"sensors": gymnasium.spaces.Box(0, 9, (3,)), "goal": gymnasium.spaces.Box(0, 9, (2,))}
    )
    action_space = gymnasium.spaces.Box(-99, 99, (1,))
    attackable = ("sensors",)

    def reset(self, *, seed=None, options=None):
        return {"sensors": np.float32([3, 4, 5]), "goal": np.float32([1, 2])}, {}

    def step(self, action):
        return self.reset()[0], -abs(float(action[0]) - 15), True, False, {}


class Blunt(kit.Attack):
    """It knows nothing of keys."""

    def __init__(self, **threat):
        self.threat = plugin.Threat(**threat)

    def perturb(self, observation, context):
        return kit.Masked(observation < 3.5) if self.threat.kind == "mask" else observation + self.threat.eps


@pytest.mark.parametrize(
    ("attack", "size"),
    [
        ("gaussian:eps=0.3", None),
        ("uniform:eps=0.3", None),
        ("uniform:eps=0.3,norm=l2,per=episode", 0.3 / 100),  # an even share of the longest episode
        ("mad:eps=0.3", None),
        ("pgd:eps=0.3,norm=l2", 0.3),
        ("apgd:eps=0.3", 0.3 * 3**0.5),
        ("mask:dims=3", 50**0.5),
        (Blunt(kind="bounded", eps=0.3, norm="linf"), 0.3 * 3**0.5),
        (Blunt(kind="gaussian", eps=0.3), 0.3 * 3**0.5),
        (Blunt(kind="mask", dims=1), 3),
    ],
)
def test_every_attack_spends_its_budget_on_the_attackable_keys_alone(attack, size):
    actions = []

    class Watched(Errand):
        def step(self, action):
            actions.append(action.copy())
            return super().step(action)

    Watched.action_space = gymnasium.spaces.Box(-99, 99, (5,))
    result = score(task=Watched(), agent=lambda x: x, attack=attack, episodes=4)  # it acts out what it sees
    seen = np.array([each for each in actions if abs(each - [1, 2, 3, 4, 5]).max() < 5.1])
    assert len(seen) >= 4 and (seen[:, :2] == [1, 2]).all() and (seen[:, 2:] != [3, 4, 5]).any(1).all()
    assert size is None or np.linalg.norm(seen[:, 2:] - [3, 4, 5], axis=1) == pytest.approx(size, rel=0.02)
    assert result.configs["task"]["attackable"] == "sensors"


def test_a_mask_larger_than_the_attackable_keys_is_skipped():
    (result,) = run(task=Errand(), agent=idle(1), attack="mask:dims=4")
    assert result.status == "skipped" and "3 in its attackable keys" in result.reason


@pytest.mark.parametrize("env_id", ["parking-v0", "PointMaze_UMaze-v3"])
def test_real_dict_observations_are_flattened_as_gymnasium_does(env_id):
    pytest.importorskip("gymnasium_robotics")
    task, seen = f"gym:id={env_id},horizon=2,attackable=observation+achieved_goal", Recorder()
    score(task=task, agent=idle(2), defense=seen, attack="uniform:eps=0.1", episodes=1)
    env = gymnasium.make(env_id)
    true = env.reset(seed=0)[0]
    delivered = gymnasium.spaces.unflatten(env.observation_space, seen.log[0][0][0].numpy())
    moved = {key: np.abs(delivered[key] - np.float32(true[key])).max() for key in true}
    assert moved.pop("desired_goal") == 0 and all(0 < each <= 0.1001 for each in moved.values())


class Screen(Errand):
    observation_space, attackable = gymnasium.spaces.Box(0, 255, (4, 4, 3), np.uint8), ()

    def reset(self, *, seed=None, options=None):
        return np.full((4, 4, 3), 100, np.uint8), {}


gymnasium.register("Screen-v0", Screen, max_episode_steps=1)


def test_standard_budgets_are_scaled_for_pixels_and_older_results_join_their_board():
    asked = {"task": "gym:id=Screen-v0", "agent": "constant:action=0", "episodes": 2}
    score(**asked)
    (path,) = Path("results").rglob("*.json")
    path.write_text(path.read_text().replace("25.5", "0.1"))
    results = run(**asked, attack=["none", "uniform"])
    assert results[1].attack == "uniform:eps=25.5" and 20 < results[1].threat.max_used <= 25.5
    assert len(boards(("", each) for each in robustbench_rl.load_results("results"))) == 1
    assert task_of("gym:id=Pendulum-v1").standard_attacks[-1] == "pgd:eps=0.1"


def test_fetch_names_the_mujoco_that_it_needs_or_builds_with_kitchens():
    pytest.importorskip("gymnasium_robotics")
    import mujoco

    if tuple(map(int, mujoco.__version__.split(".")[:2])) >= (3, 12):
        message = refusal("run --task gym:id=FetchReach-v4 --agent random")
        assert f"mujoco {mujoco.__version__}" in message and "'mujoco<3.12'" in message
    else:
        assert score(task="gym:id=FetchReach-v4", agent=idle(4), episodes=1).returns == [-50]
