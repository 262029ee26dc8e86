"""A run's folder, the traces of VecNormalize, and live models."""

import shutil
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import yaml
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import helpers
from helpers import cli, outside, refusal, run, task_of
from own_files import LOPSIDED
from robustbench_rl import plugin
from robustbench_rl.jobs import travel
from robustbench_rl.jobs.batches import BatchJob
from robustbench_rl.spec import grid

TASK = f"gym:id={LOPSIDED}"
score = partial(helpers.score, episodes=2)
BRIEF = {
    sb3.PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    sb3.SAC: {"buffer_size": 50},
    contrib.ARS: {"n_delta": 1, "zero_policy": False},
}


def train(algorithm=sb3.PPO, env_id=LOPSIDED, wrap=lambda env: env, stack=1, **normalize):
    env = DummyVecEnv([lambda: wrap(gymnasium.make(env_id))])
    env = VecNormalize(env, **normalize) if normalize else env
    env = VecFrameStack(env, stack) if stack > 1 else env
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [4]}, seed=0, **BRIEF[algorithm]).learn(8)
    model.save("model.zip")
    if normalize:
        model.get_vec_normalize_env().save("stats.pkl")
    return model


def lay_out(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(
            Path(content).read_bytes() if content in ("model.zip", "stats.pkl") else content.encode()
        )


def zoo_run(**settings):
    config = yaml.dump(OrderedDict({"normalize": True} | settings))  # with Python tags, as the zoo writes it
    lay_out({"run/E.zip": "model.zip", "run/E/vecnormalize.pkl": "stats.pkl", "run/E/config.yml": config})


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("run", {"run/E.zip": "model.zip", "run/E/vecnormalize.pkl": "stats.pkl", "run/best_model.zip": "other"}),
        ("run/E", {"run/E.zip": "model.zip", "run/E/vecnormalize.pkl": "stats.pkl"}),
        ("run/best_model", {"run/best_model.zip": "model.zip", "run/E/vecnormalize.pkl": "stats.pkl"}),
        ("hub", {"hub/a.zip": "model.zip", "hub/vec_normalize.pkl": "stats.pkl", "hub/train_eval_metrics.zip": ""}),
        ("c/m_8_steps.zip", {"c/m_8_steps.zip": "model.zip", "c/m_vecnormalize_8_steps.pkl": "stats.pkl"}),
    ],
)
def test_statistics_are_found_in_each_usual_layout(path, files):
    model = train(norm_obs=True)
    lay_out(files)
    found = score(task=TASK, agent=f"sb3:path={path}")
    named = score(task=TASK, agent="sb3:path=model.zip,normalize=stats.pkl")
    raw = score(task=TASK, agent="sb3:path=model.zip,normalize=None")
    assert found.returns == named.returns == score(task=TASK, agent=model).returns != raw.returns
    assert found.provenance.files == named.provenance.files


def test_statistics_that_could_be_another_zips_are_not_taken():
    train(norm_obs=True)
    lay_out({"a/one.zip": "model.zip", "a/two.zip": "model.zip", "a/vecnormalize.pkl": "stats.pkl"})
    assert "Pass its statistics" in refusal(f"run --task {TASK} --agent sb3:path=a/one.zip")
    assert "(one.zip, two.zip). Give the path of one" in refusal(f"run --task {TASK} --agent sb3:path=a")


def test_a_spec_that_names_its_statistics_keeps_its_name_and_hashes():
    train(norm_obs=True)
    zoo_run()
    result = score(task=TASK, agent=(spec := "sb3:normalize=run/E/vecnormalize.pkl,path=run/E.zip"))
    assert (result.agent, [name for name in result.provenance.files if "sb3" in name]) == (
        spec,
        ["sb3.path", "sb3.normalize"],
    )


def test_a_runs_files_are_hashed_and_reach_a_worker_that_has_no_others():
    model = train(wrap=TimeFeatureWrapper, stack=2, norm_obs=True)
    zoo_run(env_wrapper=[TimeFeatureWrapper], frame_stack=2)
    first = score(task=TASK, agent="sb3:path=run")
    assert first.returns == score(task=TASK, agent=model).returns
    zoo_run(env_wrapper=[{"sb3_contrib.common.wrappers.TimeFeatureWrapper": {"test_mode": True}}], frame_stack=2)
    second = score(task=TASK, agent="sb3:path=run")
    assert second.returns != first.returns
    assert second.provenance.files["sb3.config"] == plugin.file_sha256(Path("run/E/config.yml"))

    (cell,) = grid.cells([grid.Grid.of(task=TASK, agent="sb3:path=run", attack="none", episodes=2, baseline=False)])
    sent, paths = travel.pack(BatchJob(cell=cell, episodes=range(2), weights={}))
    places = {str(path): Path(f"far/{i}/{path.name}") for i, path in enumerate(paths)}
    for path, place in places.items():
        place.parent.mkdir(parents=True)
        shutil.copy(path, place)
    shutil.rmtree("run")
    done = travel.perform(sent, places.__getitem__)
    assert not done.reason and done.value.returns == second.returns


def test_no_tag_of_a_config_is_run():
    train(norm_obs=True)
    zoo_run()
    Path("run/E/config.yml").write_text(
        "callback: !!python/object/apply:os.mkdir [ran]\nnet: !!python/tuple [1, 2]\n"
        "normalize: \"__import__('os').mkdir('ran')\"\n"
    )
    assert "sb3.normalize" in score(task=TASK, agent="sb3:path=run").provenance.files
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("spoil", "cause", "step"),
    [
        (lambda: zoo_run(env_wrapper=[{"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}]), "FrameSkip", "search=false"),
        (lambda: Path("run/E/config.yml").write_text("a: [b"), "config.yml", "search=false"),
        (lambda: Path("run/E/config.yml").write_text("- 1"), "config.yml", "search=false"),
        (lambda: Path("run/E/vecnormalize.pkl").unlink(), "trained under VecNormalize", "normalize=FILE"),
        (lambda: Path("run/E.zip").rename("run/E/E.zip"), "holds no .zip", "such as run/E"),
    ],
)
def test_a_runs_refusals_name_the_cause_and_the_next_step(spoil, cause, step):
    train(norm_obs=True)
    zoo_run()
    spoil()
    message = refusal(f"run --task {TASK} --agent sb3:path=run")
    assert cause in message and step in message
    if cause == "FrameSkip":
        assert score(task=TASK, agent=message.rpartition(" ")[2])


def warnings_of(line):
    result = cli(f"run --attack none --attack uniform:eps=0.1 --episodes 1 --jobs 1 {line}")
    assert result.exit_code == 0, result.output
    return [text for text in result.stderr.splitlines() if text.startswith("Warning")]


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(sb3.PPO, LOPSIDED), (contrib.ARS, LOPSIDED), (sb3.SAC, "InvertedPendulum-v5")]
)
def test_a_zip_that_shows_it_was_normalised_is_refused_on_raw_observations(algorithm, env_id):
    train(algorithm, env_id, norm_obs=True)
    message = refusal(f"run --task gym:id={env_id} --agent sb3:path=model.zip")
    assert "normalize=FILE" in message and "normalize=none" in message
    assert not warnings_of(f"--task gym:id={env_id} --agent sb3:path=model.zip,normalize=stats.pkl")
    with pytest.raises(plugin.InputError, match=r"VecNormalize\.load"):
        run(task=f"gym:id={env_id}", agent=algorithm.load("model.zip"))


def test_observations_in_double_precision_show_whether_they_were_raw():
    line = "--task gym:id=InvertedPendulum-v5 --agent sb3:path=model.zip"
    train(sb3.PPO, "InvertedPendulum-v5", stack=2, norm_obs=True)
    assert "trained under VecNormalize" in refusal(f"run {line}")
    train(sb3.SAC, "InvertedPendulum-v5")
    assert not warnings_of(line)


def test_a_policy_that_saw_raw_observations():
    line = "--task gym:id=Pendulum-v1,horizon=5 --agent sb3:path="
    train(env_id="Pendulum-v1", norm_obs=True)
    train(env_id="Pendulum-v1")
    assert not warnings_of(f"{line}model.zip")
    assert "was not trained under VecNormalize" in refusal(f"run {line}model.zip,normalize=stats.pkl")
    train(norm_obs=False)
    zoo_run(normalize="{'norm_obs': False, 'norm_reward': True}")
    assert not warnings_of(f"--task {TASK} --agent sb3:path=run")


def test_an_older_walker_is_pointed_out():
    train(env_id="Walker2d-v5").save("ppo-Walker2d-v4.zip")
    assert "friction" in warnings_of("--task gym:id=Walker2d-v5,horizon=2 --agent sb3:path=ppo-Walker2d-v4")[0]
    assert not warnings_of("--task gym:id=Walker2d-v5,horizon=2 --agent sb3:path=model")


def test_a_live_model_and_its_policy_are_scored_and_left_as_they_were(capsys):
    model = train(sb3.SAC).learn(104)  # past its first updates
    model.save("model.zip")
    attacks = ["none", "minq:eps=0.1", "pgd:eps=0.1,objective=q"]
    expected = [
        each.mean for each in run(task=TASK, agent="sb3:path=model.zip,normalize=none", attack=attacks, episodes=2)
    ]
    for live in (model, model.policy):
        assert [each.mean for each in run(task=TASK, agent=live, attack=attacks, episodes=2)] == pytest.approx(expected)
        assert ("scored on raw observations" in capsys.readouterr().err) == (live is model.policy)
    assert all(parameter.requires_grad for parameter in model.actor.parameters())

    Path("mine.py").write_text("from stable_baselines3 import SAC\ndef make(*_): return SAC.load('model').policy")
    made = run(task=TASK, agent="python:factory=mine.py:make", attack=attacks, episodes=2)
    assert [each.mean for each in made] == pytest.approx(expected)


def test_inputs_that_never_varied_in_training_are_pointed_out():
    model = train(norm_obs=True)
    model.env.obs_rms.var[1] = 0
    model.env.save("stats.pkl")
    (warning,) = warnings_of(f"--task {TASK} --agent sb3:path=model.zip,normalize=stats.pkl")
    assert "1 of the policy's inputs never varied" in warning


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_run_of_the_public_zoo(capsys):
    def make():  # with no contact forces, as it was trained
        env = gymnasium.make("Ant-v4")
        return gymnasium.wrappers.TransformObservation(env, lambda x: np.pad(x, (0, 84)), space)

    space = gymnasium.spaces.Box(-np.inf, np.inf, (111,), float)
    task = replace(task_of("gym:id=Ant-v4"), make_envs=partial(plugin.GymEnvs, make), observation_space=space)
    result = score(task=task, agent=f'sb3:path="{outside("sb3/zoo/ppo/Ant-v3_1")}"', episodes=5)
    assert result.mean == pytest.approx(1327, abs=452)  # the zoo's own mean and standard deviation
    assert "never varied" not in capsys.readouterr().err
