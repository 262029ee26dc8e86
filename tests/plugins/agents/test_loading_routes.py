"""Each way of loading a policy, through a trained attack on a worker, to a result that is then reused."""

import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from fake_workers import use_fake_workers
from helpers import score
from onnx_files import export_onnx
from own_files import LOPSIDED, POLICY
from robustbench_rl.jobs.batches import BatchJob, ReplayJob
from robustbench_rl.jobs.training import TrainingJob

ATTACK = "offset:eps=0.3,steps=2,episodes=4,validations=1,validation_episodes=2"


def save_sb3(model, statistics):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make(LOPSIDED)]))
    PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8).save(model)
    env.save(statistics)


def sb3_zip():
    save_sb3("model.zip", "model.vecnormalize.pkl")
    return "sb3:path=model.zip", {"sb3.path", "sb3.normalize"}


def zoo_folder():
    Path("run/Lopsided-v0").mkdir(parents=True)
    Path("run/Lopsided-v0/config.yml").write_text("normalize: true")
    save_sb3("run/Lopsided-v0.zip", "run/Lopsided-v0/vecnormalize.pkl")
    return "sb3:path=run", {"sb3.path", "sb3.normalize", "sb3.config"}


def cleanrl():
    zipfile.ZipFile(Path(__file__).parent / "files" / "cleanrl.zip").extract("ppo.cleanrl_model")
    np.savez("stats.npz", mean=np.zeros(3), var=np.full(3, 4))
    return "cleanrl:path=ppo.cleanrl_model,normalize=stats.npz", {"cleanrl.path", "cleanrl.normalize"}


def d3rlpy():
    zipfile.ZipFile(Path(__file__).parent / "files" / "d3rlpy.zip").extract("cql.d3")
    return "d3rlpy:path=cql.d3", {"d3rlpy.path"}


def python_factory():
    Path("gain.txt").write_text("0.1")
    Path("my_policy.py").write_text(POLICY)
    return "python:factory=my_policy.py:make", {"python.factory", "python.policy"}


def onnx_with_external_data():
    export_onnx(torch.nn.Linear(3, 2), {"obs": torch.zeros(1, 3)})
    onnx.save(onnx.load("policy.onnx"), "policy.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return "onnx:path=policy.onnx,normalize=none,actions=rescale", {"onnx.path", "onnx.data:data"}


@pytest.mark.parametrize("save", [sb3_zip, zoo_folder, cleanrl, d3rlpy, python_factory, onnx_with_external_data])
def test_a_trained_attack_is_scored_on_a_worker_and_then_reused(save, monkeypatch):
    agent, hashed = save()
    history = use_fake_workers(monkeypatch)

    def work():
        return [type(job) for job, *_ in history if not isinstance(job, ReplayJob)]  # which only checks

    asked = {"task": f"gym:id={LOPSIDED}", "agent": agent, "episodes": 2, "jobs": 2}
    first = score(attack=ATTACK, **asked)
    assert work() == [TrainingJob, BatchJob]
    assert hashed <= first.provenance.files.keys()
    (file,) = Path("results").rglob("*.json")
    stored = file.read_bytes()

    history.clear()
    assert score(attack=ATTACK, **asked).returns == first.returns
    assert not work() and file.read_bytes() == stored
    assert score(**asked).returns != first.returns
