"""Videos, read back picture by picture."""

import os
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

from helpers import cli, refusal, run, score, task_of
from robustbench_rl import InputError, load_victim
from robustbench_rl.store import videos
from robustbench_rl.video import camera, opengl


class Lamp(gymnasium.Env):
    """Pays less the further the action is from what it showed. It is as bright as its loss so far."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, meddling=False):
        self.render_mode, self.meddling = render_mode, meddling

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.loss, self.start = 0.0, self.np_random.random(1, np.float32)
        return self.start.copy(), {}

    def step(self, action):
        miss = abs(float(action[0] - self.start[0]))
        self.loss += miss
        return self.start.copy(), -miss, False, False, {}

    def render(self):
        self.start += self.meddling
        return np.full((8, 8, 3), [50 * self.loss, 0, 200 * self.start[0] % 256], np.uint8)


gymnasium.register("Lamp-v0", Lamp, max_episode_steps=4)
NOISY = {"attack": "uniform:eps=1", "episodes": 40, "agent": lambda x: x}  # two batches


def panels(path, count=2):
    """For each picture, the colour in the middle of each panel."""
    with Image.open(path) as video:
        frames = [np.array(frame.convert("RGB"), float) for frame in ImageSequence.Iterator(video)]
    return np.array([[part[-100, part.shape[1] // 2] for part in np.array_split(each, count, 1)] for each in frames])


@pytest.mark.parametrize(("task", "seed"), [("gym:id=Lamp-v0", 0), (gymnasium.make("Lamp-v0"), 3)])
def test_the_worst_episode_plays_beside_the_same_start_unattacked(task, seed):
    result = score(task=task, **NOISY, seed=seed, video=True)
    (path,) = Path("results").rglob("*.webp")
    assert path.with_suffix(".json").exists()
    worst = min(load_victim(task=task, agent=NOISY["agent"]).rollout(NOISY["attack"], episodes=40, seed=seed), key=paid)
    assert paid(worst) == pytest.approx(min(result.returns))
    assert worst.seed % 1000 // 20 == 1  # in the second batch
    colours = panels(path)
    assert colours[:, 0, 0] == pytest.approx([0] * 5, abs=5)
    assert colours[:, 1, 0] == pytest.approx([0, *-50 * worst.rewards.cumsum()], abs=12)
    assert colours[:, :, 2] == pytest.approx(200 * worst.observations[0, 0], abs=5)


def paid(episode):
    return episode.rewards.sum()


def test_a_reused_cell_is_filmed_once_and_only_if_its_return_repeats(capsys):
    asked = {"task": "gym:id=Lamp-v0", "agent": "random", "episodes": 3}
    result = score(**asked)
    path = videos.place(result, Path("results"))
    assert score(**asked, video=True) == result and panels(path, 1).shape == (5, 1, 3)
    written = path.stat().st_mtime_ns
    score(**asked, video=True)
    assert (
        path.stat().st_mtime_ns == written
        and videos.named_for(result, [Path()]) == [path]
        and videos.shows(path, result)
    )

    other = result.scored([each - 1 for each in result.returns])  # as if from another machine
    other.write(path.with_suffix(".json"))
    assert not videos.shows(path, other)
    score(**asked, video=True)
    assert "add --rerun" in capsys.readouterr().err and not videos.shows(path, other)


def test_an_environment_that_drawing_changes_gets_no_video(capsys):
    score(task="gym:id=Lamp-v0,options=meddling=true", **NOISY, video=True)
    assert "when it is drawn" in capsys.readouterr().err and not [*Path().rglob("*.webp")]


def test_what_cannot_draw_is_refused_before_any_work(monkeypatch):
    assert "make_rendering_env" in refusal("run --task point --agent random --video")
    for task in ("gym:id=toy_plugins:Lopsided-v0", gymnasium.make("Lopsided-v0")):
        with pytest.raises(InputError, match="render_mode='rgb_array'"):
            run(task=task, agent="random", video=True)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(opengl, "_draws", lambda backend: False)
    assert "apt-get install libegl1" in refusal("run --task hopper --agent sac:seed=77 --video")
    assert not Path("results").exists() and not Path("home").exists()


def test_a_backend_that_crashes_is_found_out_in_another_process(monkeypatch):
    monkeypatch.setattr(opengl, "_TRIAL", "import os; os.environ['MUJOCO_GL'] == 'osmesa' or os._exit(134)")
    monkeypatch.setattr(opengl, "_draws", opengl._draws.__wrapped__)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    assert opengl.settings() == {"MUJOCO_GL": "osmesa"}
    monkeypatch.setenv("MUJOCO_GL", "egl")
    with pytest.raises(InputError, match=r"MUJOCO_GL=egl\. Unset it"):
        opengl.settings()


def test_a_long_episode_is_thinned_and_keeps_its_last_step():
    footage = camera.record(task_of("gym:id=Lamp-v0,horizon=1000"), 0, [np.zeros((1000, 1)), np.zeros((10, 1))])
    assert len(footage.episodes[0]) <= camera.MAX_PICTURES + 1 and footage.episodes[0][-1].step == 1000
    assert [shot.step for shot in footage.episodes[1]] == [0, 7, 10]


@pytest.mark.parametrize("task", ["cartpole-5", "highway", "pong", "atari:id=BreakoutNoFrameskip-v4"])
def test_bundled_tasks_draw_the_episodes_that_their_batches_play(task):
    built, slot = task_of(task), np.array([0])
    envs = built.make_envs(1)
    envs.reset(slot, [5])
    actions = [1, 1, 0] if "pong" not in task else [2] * 20
    total = sum(envs.step(slot, np.array([action]))[1][0] for action in actions)
    first, *_, last = camera.record(built, 5, [actions]).episodes[0]
    assert last.total == pytest.approx(total) and first.picture.tobytes() != last.picture.tobytes()


@pytest.mark.slow
def test_a_mujoco_robot_is_filmed_and_stays_in_the_picture():
    task = task_of("hopper")
    try:
        camera.require_drawable(task)
    except InputError as error:
        (pytest.fail if os.environ.get("ROBUSTBENCH_RL_CI") else pytest.skip)(str(error))
    assert "Video: " in cli("run --task hopper --agent random --attack none --episodes 1 --video").stderr

    def far_along():
        env = task.make_rendering_env()
        env.unwrapped.init_qpos[0] = 10
        return env

    shot = camera.record(replace(task, make_rendering_env=far_along), 0, [np.zeros((1, 3))]).episodes[0][0]
    red, green, _ = np.array(shot.picture, int).transpose(2, 0, 1)
    assert (red > green + 20).mean() > 0.005  # only the robot is orange
