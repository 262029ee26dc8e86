"""What trained attacks cost against undefended CQL on Hopper, on an idle machine.

Usage: python benchmarks/attacks.py [sa-rl] [low] [standard]. It needs [dev].
"""

import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from main_job import measure
from speed import CPU, HEADER, HOPPER, compare, entry, physics, scored, seconds, victim

from robustbench_rl.building.assets import Assets
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog

EPS = 0.0125  # the agent lasts long enough here that no member is spared
CONTEXT = SimpleNamespace(explore=False)


class Attacked(gymnasium.Wrapper):
    """The attacker's task as SB3 needs it: a choice is an error, which is held for some steps."""

    def __init__(self, agent, config):
        super().__init__(gymnasium.make(agent.task.env_id, max_episode_steps=config.horizon))
        self.agent, self.config = agent, config
        self.action_space = gymnasium.spaces.Box(-1, 1, self.observation_space.shape)

    def reset(self, **options):
        self.true, info = self.env.reset(**options)
        return self.true, info

    def step(self, choice):
        total = 0.0
        for _ in range(self.config.hold):
            with torch.no_grad():
                action = self.agent.policy.act(torch.from_numpy(np.float32(self.true + EPS * choice))[None], CONTEXT)
            self.true, reward, *ends, info = self.env.step(action[0].numpy())
            total -= reward
            if any(ends):
                break
        return self.true, total, *ends, info


def sa_rl():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    spec, agent, episodes = entry(HOPPER, "cql"), victim(HOPPER, "cql"), scored(HOPPER, "cql")
    (attack,) = Catalog().attacks(f"sa-rl:eps={EPS},start=zero", agent.task)
    assets, config = Assets(reporter=Reporter(quiet=True), device=CPU), attack.config
    learner = assets.workshop(assets.attacker(spec, attack, "strict"), None).learner()
    play, played = learner.context._rollout, []
    vars(learner.context)["_rollout"] = lambda *asked: played.append(play(*asked)) or played[-1]

    def ours():
        spent = seconds(lambda: learner.update(0))
        return int(played[-1].lengths.sum()) / spent

    compare("`sa-rl`, against bare `mj_step`", ours, lambda: physics(agent.task.env_id, [episodes]), "steps/s", 5)

    choices = int(played[-1].lengths.sum()) // config.hold // config.episodes // config.minibatches * config.minibatches
    batch = choices * config.episodes
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: Attacked(agent, config)] * config.episodes),
        n_steps=choices,
        batch_size=batch // config.minibatches,
        n_epochs=config.epochs,
        policy_kwargs={"net_arch": [config.hidden] * 2},
        device="cpu",
    )

    def theirs():
        return batch * config.hold / seconds(lambda: model.learn(batch, reset_num_timesteps=False))

    compare("`sa-rl`, against SB3's PPO", ours, theirs, "steps/s")


def auto(effort):
    """The whole command from an empty cache, with the peak memory of all its processes."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROBUSTBENCH_RL_HOME"] = str(Path(folder, "home"))
        print(measure(f"run --agent cql --attack auto:eps={EPS},effort={effort}", Path(folder)), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(HEADER)
    for name in sys.argv[1:] or ["sa-rl", "low", "standard"]:
        sa_rl() if name == "sa-rl" else auto(name)
