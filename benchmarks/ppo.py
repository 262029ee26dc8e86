"""How fast `ppo` trains on Hopper, against SB3's PPO with the same networks, environments, batch and passes.

Usage: python benchmarks/ppo.py. It needs [dev]. Rates are in CPU time, on one thread.
"""

import dataclasses
import itertools
import time
from collections import Counter

import torch
from speed import CPU, compare, entry
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from robustbench_rl.building.assets import Assets
from robustbench_rl.progress import Reporter

STEPS = 8_192  # at least, in each turn
WIDE = "ppo:envs=512,gather=32,batch=2048"


def rate(iterate, config):
    iterate()  # this compiles whatever needs it
    iterations = max(1, STEPS // (config.envs * config.gather))

    def measure():
        start = time.process_time()
        for _ in range(iterations):
            iterate()
        return iterations * config.envs * config.gather / (time.process_time() - start)

    return measure


def ours(task, agent="ppo"):
    (training,), steps = entry(task, agent).trainings, itertools.count()
    learner = Assets(reporter=Reporter(quiet=True), device=CPU).learner(training, None, Counter())
    return rate(lambda: learner.update(next(steps)), training.schedule)


def theirs(task, config):
    envs = VecNormalize(make_vec_env(task.env_id, config.envs, seed=0))
    sizes = {"n_steps": config.gather, "batch_size": config.batch, "n_epochs": config.epochs}
    network = {"net_arch": [config.hidden] * config.layers}
    model = PPO("MlpPolicy", envs, config.lr, **sizes, policy_kwargs=network, seed=0, device="cpu")
    return rate(lambda: model.learn(config.envs * config.gather, reset_num_timesteps=False), config)


if __name__ == "__main__":
    torch.set_num_threads(1)
    spec = entry("hopper", "ppo")
    task = spec.task.built
    sb3, plain = theirs(task, spec.agent.config), dataclasses.replace(task, make_practice_envs=None)
    print("| Work | Rates | Ratio |\n|---|---|---|")
    compare("`ppo`, against SB3", ours("hopper"), sb3, "steps/s")
    compare(f"`{WIDE}`, against SB3", ours("hopper", WIDE), theirs(task, entry("hopper", WIDE).agent.config), "steps/s")
    compare("`ppo` in MuJoCo itself, against SB3", ours(plain), sb3, "steps/s")
