"""Adroit and Kitchen, for real. Kitchen needs an older mujoco, so `.ci/run` gives it an environment of its own."""

import os
import runpy

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import robustbench_rl
from helpers import ROOT, cli_json, outside, score, task_of
from robustbench_rl import InputError

ADROIT = [f"{name}-expert" for name in ("pen", "hammer", "door", "relocate")]
KITCHEN = [f"kitchen-{name}" for name in ("complete", "partial", "mixed")]
BRIEF = "bc:steps=2,validations=1,validation_episodes=1"
PUBLISHED = ROOT / "leaderboards"


def built(name):
    try:
        return task_of(name)
    except InputError as error:
        (pytest.fail if os.environ.get("ROBUSTBENCH_RL_KITCHEN") else pytest.skip)(str(error))


@pytest.mark.parametrize(
    ("name", "size", "horizon"),
    list(zip(ADROIT + KITCHEN, (45, 46, 39, 39, 59, 59, 59), (100, 200, 200, 200, 280, 450, 450), strict=True)),
)
def test_every_environment_runs_and_repeats_without_its_dataset(name, size, horizon):
    task = built(name)
    assert (task.observation_space.shape, task.horizon) == ((size,), horizon)
    assert task.dataset.id == "D4RL/{}/{}-v2".format(*name.split("-"))
    episodes = []
    for seed in (1, 2, 1):  # the last is in an environment that has been used
        envs, slot = task.make_envs(1), np.array([0])
        envs.reset(slot, [seed])
        episodes.append(np.concatenate([envs.step(slot, np.full((1, task.action_size), 0.3))[0] for _ in range(10)]))
        envs.close()
    assert np.array_equal(episodes[0], episodes[2]) and not np.array_equal(episodes[0], episodes[1])


def test_a_local_dataset_stands_in_and_is_credited():
    built("pen-expert")
    cli_json("collect --task pen-expert --agent random --steps 50 --id mine/pen-v0 --description 'By Ada.'")
    result = score(task="pen-expert:dataset=mine/pen-v0", agent=BRIEF, episodes=1)
    assert result.provenance.weights[0].data["description"] == "By Ada."
    assert result.score == pytest.approx(100 * (result.mean - 96.262799) / (3076.833102 - 96.262799))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_kitchen_trains_on_dict_observations_and_scores_goals():
    task = built("kitchen-complete")
    seen = {"observation": np.zeros((4, 59)), "desired_goal": np.zeros((4, 1))}
    space = gymnasium.spaces.Dict({key: gymnasium.spaces.Box(-1, 1, value.shape[1:]) for key, value in seen.items()})
    ends = np.array([False, False, True])
    episode = EpisodeBuffer(
        observations=seen, actions=np.zeros((3, 9)), rewards=np.ones(3), terminations=ends, truncations=ends
    )
    minari.create_dataset_from_buffers(
        "mine/kitchen-v0", [episode], observation_space=space, action_space=task.action_space
    )
    assert score(task="kitchen-complete:dataset=mine/kitchen-v0", agent=BRIEF, episodes=1).score == 0


def test_kitchens_published_results_pass_every_check_and_one_is_played_again():
    built("kitchen-complete")
    (folder,) = PUBLISHED.glob("kitchen*")
    checked = robustbench_rl.submit(folder, to=PUBLISHED, dry_run=True)
    assert checked.present == 22 and not checked.filed and not checked.unbuilt
    (verdict,) = robustbench_rl.verify(*folder.glob("bc_none_none_*"), episodes=4, jobs=1)
    assert verdict.status == "agrees" and verdict.rerun_mean >= 0.75


def test_dapg_opens_the_door(monkeypatch):
    built("door-expert")
    monkeypatch.setenv("PUBLIC_POLICIES", str(outside("mlp")))
    policy = runpy.run_path(PUBLISHED / "datasets/public.py")["door"]()
    assert score(task="door-expert", agent=policy, episodes=3).returns == pytest.approx(
        [3037.3, 3017.4, 3014.5], rel=0.02
    )
