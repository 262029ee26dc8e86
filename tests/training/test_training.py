"""Weights, their cards and datasets."""

import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal, score, task_of
from robustbench_rl.building.checkpoints import checkpoint_name
from robustbench_rl.spec.catalog import Catalog

DRIFT = "drift:steps=40,validations=4"


def keys(task, agent, defense="none"):
    catalog = Catalog()
    return [training.key for training in catalog.victim(catalog.tasks(task)[0], agent, defense).trainings]


def test_weights_are_keyed_by_what_affects_training():
    hopper = "hopper-medium-replay"
    policy, denoiser = keys(hopper, "cql", "dmbp")
    assert keys(hopper, "cql:seed=0", "smoothing:sigma=0.1+dmbp:k=2,samples=5") == [policy, denoiser]
    assert keys(hopper, "sac", "dmbp") == [*keys("hopper", "sac"), denoiser]
    assert not {*keys(hopper, "cql:seed=1", "dmbp:unroll=2")} & {policy, denoiser}
    assert keys("cartpole-1", "dqn:seed=3", "camp") == keys("cartpole-1", "dqn", "camp:seed=3,smooth=false")
    others = [("cartpole-1", "dqn", "camp:sigma=0.6"), ("cartpole-5", "dqn", "camp"), ("cartpole-1", "dqn", "none")]
    assert not any(keys(*other) == keys("cartpole-1", "dqn", "camp") for other in others)


def test_keys_ignore_return_bounds_and_tell_live_tasks_apart():
    assert keys("gym:id=CartPole-v1,min_return=0", "dqn") == keys("gym:id=CartPole-v1", "dqn")
    assert keys(task_of("point"), "drift") != keys(task_of("point:frames=2"), "drift")
    assert keys("point", "drift", "dmbp:k=2,diffusion_steps=3") == keys("point", "drift", "dmbp:diffusion_steps=3")


def test_missing_weights_are_announced_trained_once_and_selected_on_validation():
    line = f"run --agent {DRIFT} --attack none --jobs 1"
    assert f"Training {DRIFT} on point: 40 updates" in cli(line).stderr
    assert "Training" not in cli(f"{line} --attack gaussian --no-train").stderr
    card = robustbench_rl.train(agent=DRIFT).card
    assert list(card.validations) == [10, 20, 30, 40]
    assert card.validation_return == card.validations[card.selected_step] == max(card.validations.values())
    assert card.command == f"robustbench-rl train --task point --agent {DRIFT}"
    assert score(agent=DRIFT).provenance.weights[0].sha256 == card.sha256["weights.safetensors"]
    assert DRIFT in [item["name"] for item in cli_json("list zoo")]


@pytest.mark.parametrize("name", ["weights.safetensors", "card.json"])
@pytest.mark.parametrize("damage", [lambda p: p.write_bytes(p.read_bytes()[:-3] + b"xyz"), Path.unlink])
def test_damaged_weights_are_named_and_left_alone(name, damage):
    folder = robustbench_rl.train(agent=DRIFT, quiet=True).folder
    damage(folder / name)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    broken, fine = cli_json(f"run --agent {DRIFT} --agent homing --attack none --jobs 1", status=1)
    assert f"{folder / name} is damaged" in broken["reason"] and fine["status"] == "ok"
    again = cli(f"train --agent {DRIFT}")
    assert again.exit_code == 1 and name in again.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.slow
def test_training_that_diverges_fails_its_cells_and_saves_nothing():
    (result,) = cli_json("run --agent drift:rate=1e30,steps=50,validations=1 --attack none", status=1)
    assert "diverged" in result["reason"]
    assert not list(Path().rglob("*.safetensors"))


def test_a_damaged_checkpoint_is_named():
    catalog = Catalog()
    key = checkpoint_name(catalog.victim(catalog.tasks("point")[0], DRIFT).trainings[0])
    checkpoint = Path("home/unfinished", key)
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_bytes(b"junk")
    result = cli(f"train --agent {DRIFT}")
    assert result.exit_code == 1 and f"{key} is damaged" in result.stderr
    assert checkpoint.read_bytes() == b"junk"


@pytest.mark.slow
def test_collect_writes_a_minari_dataset_that_gymnasium_replays():
    collected = cli_json("collect --task hopper-medium-replay --steps 300")
    dataset = minari.load_dataset(collected["id"])
    assert collected["id"] in minari.list_local_datasets()
    assert dataset.total_steps == collected["steps"] >= 300
    assert minari.get_normalized_score(dataset, np.array(3234.3)) == pytest.approx(1)
    env = gymnasium.make(dataset.spec.env_spec.id)
    about = dataset.storage.get_episode_metadata(range(dataset.total_episodes))
    for episode, metadata in zip(dataset.iterate_episodes(), about, strict=True):
        assert metadata["seed"] >= 10**9
        assert np.array_equal(env.reset(seed=int(metadata["seed"]))[0], episode.observations[0])
        steps = [env.step(action) for action in episode.actions]
        stored = (episode.observations[1:], episode.rewards, episode.terminations, episode.truncations)
        for replayed, column in zip(zip(*steps, strict=True), stored, strict=False):
            assert np.array_equal(replayed, column)
    lengths = [len(episode) for episode in dataset.iterate_episodes()]
    assert lengths[-1] > 5 * lengths[0]  # it climbs the ladder


def test_a_dataset_is_never_overwritten_or_trusted_when_damaged():
    line = "collect --agent homing --steps 40 --id mine/homing-v0"
    first = cli_json(line)
    assert cli_json(line) == first
    assert "holds another dataset" in refusal(f"{line} --seed 1")
    metadata = Path(first["folder"], "data/metadata.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"total_episodes": 1}))
    assert "is damaged" in cli(line).stderr
