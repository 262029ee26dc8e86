import dataclasses
from collections import Counter

import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from PIL import Image

from helpers import Recorder, run, score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.building.assets import Assets
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.agents.dqn import method
from robustbench_rl_plugins.agents.dqn.network import convolve

gymnasium.register_envs(ale_py)
ONE = np.array([0])


def play(task, seed, actions):
    envs = task.make_envs(1)
    frames = [envs.reset(ONE, [seed]), *(envs.step(ONE, np.array([action]))[0] for action in actions)]
    envs.close()
    return np.concatenate(frames)


@pytest.mark.parametrize(("name", "steps"), [("pong", 100), ("freeway", 60), ("bankheist", 100)])
def test_frames_and_rewards_equal_gymnasiums(name, steps):
    task, rng = task_of(f"{name}:sticky=0"), np.random.default_rng(1)
    options = {"frameskip": 1, "repeat_action_probability": 0, "difficulty": int(name != "pong")}
    theirs, ours = gymnasium.make(task.env_id, obs_type="grayscale", **options), task.make_envs(1)
    assert theirs.action_space == task.action_space

    def small(screen):
        return np.asarray(Image.fromarray(screen).resize((84, 84), Image.Resampling.BOX)) / np.float32(255)

    play(task, 3, [1] * 5)  # an emulator that has been used must start as a new one does
    theirs.reset(seed=7)
    for _ in range(theirs.unwrapped.np_random.integers(1, 31)):
        screen = theirs.step(0)[0]
    np.testing.assert_array_equal(ours.reset(ONE, [7])[0, 0], small(screen))
    for _ in range(steps):
        action = rng.integers(task.action_size)
        screens, rewards, *_ = zip(*(theirs.step(action) for _ in range(4)), strict=True)
        frame, reward, ended, _ = ours.step(ONE, np.array([action]))
        np.testing.assert_array_equal(frame[0, 0], small(np.maximum(*screens[2:])))
        assert (reward[0], ended[0]) == (max(0, sum(rewards)), name == "pong" and any(rewards))
        if ended[0]:
            break
    assert ended[0] == (name == "pong")


@pytest.mark.parametrize("name", ["pong", "freeway", "bankheist"])
def test_episodes_differ_by_seed_and_repeat_for_one(name):
    task = task_of(name)
    actions = np.random.default_rng(0).integers(task.action_size, size=25)
    first, other, again = (play(task, seed, actions) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


class Nudge(kit.Attack):
    """Brightens one pixel of each frame by 0.1."""

    threat = plugin.Threat(kind="bounded", norm="l2", per="episode", eps=1)

    def perturb(self, observation, context):
        assert observation.shape[1:] == (1, 84, 84) and context.true_input.shape[1:] == (4, 84, 84)
        observation[:, 0, 40, 40] += 0.1
        return observation


def test_each_frame_is_attacked_smoothed_and_charged_once():
    task, stacks = dataclasses.replace(task_of("pong"), horizon=9), []

    def policy(stack):
        stacks.append(stack[0].clone())
        return torch.eye(6)[:1]

    truth = Recorder()
    score(task=task, agent=policy, defense=truth, episodes=1)
    true = torch.cat([frame for frame, _ in truth.log[:9]])[:, 0]
    stacks.clear()
    result = score(task=task, agent=policy, defense="smoothing:sigma=0.001", attack=Nudge(), episodes=1)
    assert result.threat.max_used == pytest.approx(0.1 * 9**0.5, rel=1e-4)
    for step in range(1, 9):
        assert torch.equal(stacks[step][:3], stacks[step - 1][1:]), "an old frame was touched again"
    change = torch.stack([stack[3] for stack in stacks[:9]]) - true
    assert change[:, 40, 40].tolist() == pytest.approx([0.1] * 9, abs=0.005)
    assert float(change[:, :40].std()) == pytest.approx(0.001, rel=0.03)


class Lights:
    """One step. The left or the right half of the screen is lit, and the action that names it pays 5."""

    def __init__(self, count):
        self.sides = np.zeros(count, int)

    def reset(self, slots, seeds):
        self.sides[slots] = [np.random.default_rng(seed).integers(2) for seed in seeds]
        return ((np.arange(36) // 18 == self.sides[slots, None]) * 0.6)[:, None, None].repeat(36, 2)

    def step(self, slots, actions):
        ended = np.ones(len(slots), bool)
        return np.zeros((len(slots), 1, 36, 36)), 5.0 * (actions == self.sides[slots]), ended, ~ended

    def close(self):
        pass


LIGHTS = plugin.Task(
    env_id="Lights",
    make_envs=Lights,
    observation_space=Box(0, 1, (1, 36, 36)),
    action_space=Discrete(2),
    horizon=1,
    frames=2,
    observation_range=(0, 1),
    defaults={"norm": "l2", "per": "episode"},
)
AGENT = "dqn:steps=60,validations=1,validation_episodes=4,warmup=100,buffer=1000,hidden=32,lr=0.001,n_step=1"


@pytest.mark.parametrize(("keys", "defense"), [(",cnn=nature", "none"), ("", "noisynet"), ("", "camp")])
def test_a_pixel_dqn_learns_and_scores_are_not_clipped(keys, defense):
    clean, attacked = run(task=LIGHTS, agent=AGENT + keys, defense=defense, attack=["none", "apgd:eps=30"], episodes=10)
    assert clean.mean == 5 and attacked.mean < 5 and attacked.threat.max_used <= 30
    if defense == "camp":  # distilled, for a tenth of its teacher's updates
        assert (clean.provenance.weights[0].steps, clean.provenance.weights[0].budget["teacher_steps"]) == (6, 60)


def test_distilling_widens_the_teachers_gaps_and_its_rate_decays_in_full(monkeypatch):
    few = {"envs": 2, "capacity": 1000}  # emulators are slow to start
    monkeypatch.setattr(method, "Experience", lambda context, **given: kit.Experience(context, **given | few))
    catalog = Catalog()
    training = catalog.victim(catalog.tasks("freeway")[0], "dqn", "camp:distill_share=0.001").trainings[-1]
    learner = Assets(reporter=Reporter(True), device=torch.device("cpu")).learner(training, None, Counter())
    learner.config = learner.config.model_copy(update={"envs": 2, "warmup": 100, "persistence": 1})
    for step in range(training.schedule.steps):
        learner.update(step)
    seen = learner.experience.sample(64, 0.9).observation
    teacher, student = (-network(seen).topk(2).values.diff().median() for network in (learner.network, learner.model))
    assert learner.camp.eta == 1 and student > 2 * teacher
    assert learner.primary_optimizer._lr == pytest.approx(4e-4 * (1 - 0.8 * 29 / 30))


def test_the_buffer_keeps_clean_bytes_and_noise_comes_with_sampling():
    catalog = Catalog()
    (training,) = catalog.victim(catalog.tasks(LIGHTS)[0], AGENT, "gaussian-aug:sigma=0.05").trainings
    learner = Assets(reporter=Reporter(True), device=torch.device("cpu")).learner(training, None, Counter())
    learner.update(0)
    stored = learner.experience.state_dict()["buffer"]["columns"]["observation"]
    assert stored.dtype == torch.uint8 and stored.shape[2:] == (1, 36, 36) and {*stored.unique().tolist()} == {0, 153}
    seen = learner.experience.sample(50, 0.9).observation
    assert float((seen - 0.6 * (seen > 0.3)).std()) == pytest.approx(0.05, rel=0.02)
    with pytest.raises(plugin.InputError, match=r"7\.1 GB"):
        kit.ReplayBuffer(task_of("pong"), 1_000_000)


def test_results_record_the_consoles_settings():
    result = score(task="bankheist", agent="constant:action=0", episodes=1)
    assert result.configs["task"] == {"sticky": 0, "frame_skip": 4, "noops": 30, "difficulty": 1}
    assert "ale-py" in result.provenance.versions


@pytest.mark.parametrize("varied", [0, 1])
def test_the_patch_convolution_has_torchs_own_gradients(varied):
    inputs = torch.randn(3, 4, 12, 18), torch.randn(5, 4, 6, 6)
    inputs[varied].requires_grad_()
    ours, theirs = convolve(*inputs, 6), torch.nn.functional.conv2d(*inputs, stride=6)
    assert type(ours.grad_fn) is not type(theirs.grad_fn)
    gradients = (torch.autograd.grad(each.sin().sum(), inputs[varied]) for each in (ours, theirs))
    torch.testing.assert_close(*zip((ours, theirs), gradients, strict=True), rtol=1e-3, atol=1e-3)
