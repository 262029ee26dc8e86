"""Models of Stable-Baselines3 with made-up weights, behind its own wrappers."""

import copy

import gymnasium
import numpy as np
import sb3_contrib as contrib
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, TimeLimit
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

STEPS = 6
VECTOR, GRID, SCREEN = Box(-3, 3, (3,)), Box(-3, 3, (2, 3)), Box(0, 255, (36, 38, 3), np.uint8)
CATEGORIES = {"it is": Discrete(4), "dials": MultiDiscrete([2, 3]), "lamps": MultiBinary(3)}
GOALS = Dict({"observation": VECTOR, "goal": GRID, **CATEGORIES})
CAMERA = Dict({"screen": SCREEN, "observation": VECTOR})
FORCES = Box(np.float32([-1, 0]), np.float32([3, 0.5]))


class Shown(gymnasium.Env):
    """Shows random observations. It and its copies note the actions that reach them, by the episode's seed."""

    taken = {}  # noqa: RUF012

    def __init__(self, observations, actions):
        self.observation_space, self.action_space, self.source = copy.deepcopy(observations), actions, observations

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.source, self.actions = copy.deepcopy(self.source), []
        self.source.seed(int(self.np_random.integers(2**31)))
        self.taken[seed] = self.actions
        return self.show(), {}

    def show(self):
        self.shown = self.source.sample()
        return copy.deepcopy(self.shown)

    def step(self, action):
        self.actions.append(np.array(action, float))
        return self.show(), float(np.sum(action)), False, False, {}


class Masked(Shown):
    def action_masks(self):
        width = gymnasium.spaces.flatdim(self.action_space) * (2 if isinstance(self.action_space, MultiBinary) else 1)
        return (np.arange(width) + len(self.actions)) % 3 != 0


def wrapped(env, names):
    """With made-up statistics, which are saved."""
    keys = ["observation"] if isinstance(env.observation_space, Dict) else None

    def fill(moments):
        moments.update(np.random.default_rng(0).normal(0.3, 0.8, (9, *moments.mean.shape)))

    env = TimeFeatureWrapper(env) if "time" in names else env
    env = FrameStackObservation(env, 3) if "gymnasium-stack" in names else env
    if "gymnasium-normalize" in names:
        env = NormalizeObservation(env)
        env.update_running_mean = False
        fill(env.obs_rms)
        env.obs_rms.var[0] /= 50  # so that some values lie beyond where VecNormalize would clip
        np.savez("stats.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)
    env = DummyVecEnv([lambda: env])
    for name in names:
        if name == "stack":
            env = VecFrameStack(env, 3)
        if name == "normalize":
            env = VecNormalize(env, clip_obs=1.5, training=False, norm_reward=False, norm_obs_keys=keys)
            fill(env.obs_rms["observation"] if keys else env.obs_rms)
            env.save("model.vecnormalize.pkl")
    return env


def trained(algorithm, policy, observations, actions, wrappers, options):
    """A saved model with made-up weights, its wrapped environment, and the innermost one."""
    inner = (Masked if algorithm is contrib.MaskablePPO else Shown)(observations, actions)
    model = algorithm(policy, wrapped(TimeLimit(inner, STEPS), wrappers), seed=0, **copy.deepcopy(options))
    for name, value in model.policy.state_dict().items():  # far enough for clipping and squashing to matter
        if value.is_floating_point():
            noise = torch.randn_like(value) / value[0].numel() ** 0.5
            value += noise.abs() if "ra_var" in name else noise if value.ndim > 1 else 0.2 * noise
    model.save("model.zip")
    return model, model.get_env(), inner
