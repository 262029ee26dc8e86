"""Datasets that Minari itself wrote, and the environments that they are scored on."""

from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, flatten
from minari.data_collector import EpisodeBuffer

from helpers import cli, cli_json, score, task_of
from own_files import write_hdf5

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Dial(gymnasium.Env):
    observation_space = Dict({"where": Box(-9, 9, (2, 2)), "gear": Discrete(3, start=1)})
    action_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return {"where": self.np_random.random((2, 2), np.float32), "gear": action + 2}, action, False, False, {}


gymnasium.register("Dial-v0", f"{__name__}:Dial", max_episode_steps=3)


def write(name, env, actions, **more):
    first = env.reset(seed=0)[0]
    seen, rewards, ended, cut, _ = zip(*map(env.step, actions), strict=True)
    seen = [first, *seen]
    episode = EpisodeBuffer(
        observations={key: np.array([each[key] for each in seen]) for key in first}
        if isinstance(first, dict)
        else np.array(seen),
        actions=np.array(actions),
        rewards=list(rewards),
        terminations=list(ended),
        truncations=list(cut),
        infos={"speed": np.arange(len(seen), dtype=float)},
    )
    minari.create_dataset_from_buffers(f"lab/{name}-v0", [episode], env=env, **more)
    return seen


def light(**options):
    return gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=20, **options)


def idle_return(task):
    return score(task=task, agent="constant:action=0", episodes=2).returns


def test_naming_the_environment_keeps_the_datasets_options_and_time_limit():
    write("logged", gymnasium.wrappers.RecordEpisodeStatistics(light()), np.zeros((20, 1), np.float32))
    named = "minari:id=lab/logged-v0,env=Pendulum-v1"
    assert idle_return(named) == idle_return("gym:id=Pendulum-v1,horizon=20,options=g=2")
    assert idle_return(f"{named},options=g=5,horizon=4") == idle_return("gym:id=Pendulum-v1,horizon=4,options=g=5")
    other = task_of("minari:id=lab/logged-v0,env=toy_plugins:Lopsided-v0")
    assert other.horizon == 20 and "with its own g" in other.warnings[0]


def test_a_score_is_reused_only_where_nothing_was_dropped_before():
    write("usual", gymnasium.make("Pendulum-v1"), np.zeros((200, 1), np.float32))
    write("light", light(), np.zeros((20, 1), np.float32))
    assert list(task_of("minari:id=lab/usual-v0,env=Pendulum-v1").hashes) == ["metadata"]
    assert list(task_of("minari:id=lab/light-v0,env=Pendulum-v1").hashes) == ["metadata", "options"]


def test_a_collected_dataset_keeps_its_options_and_never_stands_for_a_factorys_environment():
    cli_json("collect --task gym:id=Pendulum-v1,horizon=5,options=g=2 --agent random --steps 5 --id lab/a-v0")
    assert idle_return("minari:id=lab/a-v0") == idle_return("gym:id=Pendulum-v1,horizon=5,options=g=2")
    Path("lab.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('Pendulum-v1', 5, g=2)")
    cli_json("collect --task python:factory=lab.py:make --agent random --steps 5 --id lab/b-v0")
    assert "python:factory=FILE:FUNCTION,dataset=lab/b-v0" in cli("run --task minari:id=lab/b-v0").stderr
    (episode,) = task_of("python:factory=lab.py:make,dataset=lab/b-v0").dataset.load()
    assert episode.observations.shape == (6, 3)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_dict_observations_actions_from_minus_one_and_scalar_infos_are_read(data_format):
    seen = write("dial", gymnasium.make("Dial-v0"), [-1, 1, 0], data_format=data_format)
    (episode,) = task_of("minari:id=lab/dial-v0").dataset.load()
    assert np.array_equal(episode.observations, [flatten(Dial.observation_space, each) for each in seen])
    assert (list(episode.actions), list(episode.rewards), episode.terminated) == ([0, 2, 1], [-1, 1, 0], False)


def test_an_hdf5_file_may_hold_the_environments_own_discrete_actions():
    write_hdf5(observations=np.zeros((10, 7)), actions=np.arange(10) % 3 - 1)
    assert list(next(iter(task_of("d4rl:path=data.hdf5,env=Dial-v0").dataset.load())).actions) == [0, 1, 2, 0]


def test_an_older_walkers_dataset_gets_a_note_on_v5():
    write("walk", gymnasium.make("Walker2d-v4", max_episode_steps=2), np.zeros((2, 6), np.float32))
    line = "run --agent random --dry-run --task"
    assert "friction" in cli(f"{line} minari:id=lab/walk-v0,env=Walker2d-v5").stderr
    assert not task_of("minari:id=lab/walk-v0").warnings
    write_hdf5()
    Path("data.hdf5").rename("walker2d_medium-v2.hdf5")
    assert "friction" in cli(f"{line} d4rl:path=walker2d_medium-v2.hdf5,env=Walker2d-v5").stderr
    assert not task_of("d4rl:path=walker2d_medium-v2.hdf5,env=Walker2d-v4").warnings
