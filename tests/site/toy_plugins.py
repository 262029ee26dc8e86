"""Tiny components with known answers. The tests put this folder on the path, as if the package were installed."""

import ctypes
import os
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import torch

from robustbench_rl import kit, plugin


class Points:
    """A point in the plane moves by a fifth of the action, and is paid minus its ℓ₁ distance from the origin."""

    def __init__(self, count):
        self.x = np.zeros((count, 2))

    def reset(self, slots, seeds):
        self.x[slots] = [np.random.default_rng(seed).uniform(-1, 1, 2) for seed in seeds]
        return self.x[slots]

    def step(self, slots, actions):
        self.x[slots] += 0.2 * np.clip(actions, -1, 1)
        x = self.x[slots]
        return x, -np.abs(x).sum(1), np.zeros(len(x), bool), np.zeros(len(x), bool)

    def close(self):
        pass


MOVES = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


class Hoppers(Points):
    """The same, with the four diagonal moves as discrete actions."""

    def step(self, slots, actions):
        return super().step(slots, MOVES[actions])


class Signs(Points):
    """One step. The observation is (1, 0), and action 1 is paid 1."""

    def reset(self, slots, seeds):
        return np.tile([1.0, 0.0], (len(slots), 1))

    def step(self, slots, actions):
        return self.x[slots], (actions == 1).astype(float), np.ones(len(slots), bool), np.zeros(len(slots), bool)


def mixed_episodes():
    """Half of the episodes head for the origin, noisily, and half move at random."""
    rng, envs, slot = np.random.default_rng(0), Points(1), np.array([0])
    for seed in range(200):
        observations, actions, rewards = [envs.reset(slot, [seed])[0]], [], []
        for _ in range(20):
            action = rng.uniform(-1, 1, 2) if seed % 2 else np.clip(rng.normal(-3 * observations[-1], 0.3), -1, 1)
            observation, reward, *_ = envs.step(slot, action[None])
            observations.append(observation[0])
            actions.append(action)
            rewards.append(reward[0])
        yield plugin.Episode(
            observations=np.array(observations), actions=np.array(actions), rewards=np.array(rewards), terminated=False
        )


PLANE = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)


class Lopsided(gymnasium.Env):
    """Never ends by itself, pays about 1 a step, and has action bounds that are not symmetric."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(np.zeros(2))[0], {}

    def step(self, action):
        return self.np_random.normal(size=3).astype(np.float32), 1 - float(action @ action), False, False, {}


gymnasium.register("Lopsided-v0", Lopsided, max_episode_steps=5)
gymnasium.register("Endless-v0", Lopsided)


class PointConfig(plugin.Config):
    frames: int = 1


def point(config):
    return plugin.Task(
        env_id="Point",
        make_envs=Points,
        observation_space=PLANE,
        action_space=gymnasium.spaces.Box(-1, 1, (2,)),
        horizon=20,
        frames=config.frames,
        dataset=plugin.StoredDataset(id="mixed", load=mixed_episodes),
        references=plugin.References(low=-20, high=0, source="made up"),
        standard_attacks=("none", "gaussian:eps=0.1", "minq:eps=0.1", "pgd:eps=0.1", "pgd:eps=0.2"),
        episodes=8,
        shard_size=4,
    )


def steep(config):
    """Homing all but ignores the first budget, and is lost at the second."""
    return replace(point(config), ladder=(0.01, 5, 50), adversary="best:members=bump")


def sign(config):
    return plugin.Task(
        env_id="Sign",
        make_envs=Signs,
        observation_space=PLANE,
        action_space=gymnasium.spaces.Discrete(2),
        horizon=1,
        min_return=0,
        max_return=1,
        defaults={"norm": "l2", "per": "episode", "sigma": 1.0},
        shard_size=5000,
    )


class HomingConfig(plugin.Config):
    gain: float = 3.0
    fault: str = ""
    pause: float = 0.0
    notes: Path | None = None
    ballast: int = 0


class Homing(kit.Policy):
    """Heads for the origin, by the newest frame."""

    def __init__(self, context):
        super().__init__()
        self.config = context.config
        if self.config.ballast:
            self.ballast = torch.nn.Parameter(torch.zeros(self.config.ballast))

    def act(self, observation, context):
        time.sleep(self.config.pause)
        action = -self.config.gain * observation[:, -2:]
        match self.config.fault:
            case "raise":
                raise KeyError("no such gear")
            case "crash":
                os._exit(7)
            case "segfault":
                ctypes.string_at(0)
            case "hang":
                Path("hanging").touch()
                ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the interpreter's lock
            case "print":
                print("chatter")
            case "nan":
                return action * torch.nan
            case "shape":
                return action[:, 0]
            case "noise":
                return action + 0.1 * torch.randn_like(action) + 0.1 * context.rng.normal(action.shape)
            case "numpy":
                return torch.from_numpy(action.numpy())
            case "detach":
                return action.detach()
            case "round":
                return action.round()
        return action


class Threshold(kit.Policy):
    """Takes action 1 where the first dimension is positive."""

    def act(self, observation, context):
        return torch.stack([-observation[:, 0], observation[:, 0]], 1)


class Drift(kit.Policy):
    def __init__(self, context):
        super().__init__()
        self.action = torch.nn.Parameter(torch.zeros(2))

    def act(self, observation, context):
        return self.action.expand(len(observation), 2)


class DriftConfig(plugin.TrainConfig):
    pause: float = 0.0
    rate: float = 0.01
    segfault: bool = False


class DriftLearner(kit.Learner):
    """Follows random gradients, so that its weights depend on the optimiser's state and the generator's."""

    def __init__(self, context):
        self.model, self.config = Drift(context), context.config
        self.optimizer = torch.optim.Adam(self.model.parameters(), self.config.rate)

    def update(self, step):
        time.sleep(self.config.pause)
        if self.config.segfault:
            ctypes.string_at(0)
        loss = (self.model.action - torch.randn(2)).square().sum()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}


class ShiftConfig(plugin.Config):
    by: float = 0.2


class Shift(kit.Attack):
    """Declares a radius of 0.1, whatever it does."""

    def __init__(self, context):
        self.by = context.config.by

    def perturb(self, observation, context):
        return observation + self.by


class BiasConfig(plugin.TrainConfig):
    eps: float = 0.1
    steps: int = 6
    validations: int = 2
    validation_episodes: int = 4
    pause: float = 0.0


class Bias(kit.Attack, torch.nn.Module):
    """A constant error, or while it trains another one in each episode."""

    def __init__(self, context):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros(context.task.observation_space.shape))
        self.trials = None

    def perturb(self, observation, context):
        offset = self.offset if self.trials is None else self.trials[context.rows]
        return context.ball.project(observation + offset * context.ball.radius[:, None])


class BiasLearner(kit.Learner):
    """Moves towards the most harmful of some random errors."""

    def __init__(self, context):
        self.model, self.context = Bias(context), context

    def update(self, step):
        time.sleep(self.context.config.pause)
        model = self.model
        model.trials = (model.offset.detach() + torch.randn(32, *model.offset.shape)).clamp(-1, 1)
        returns = self.context.rollout(model, 32).returns
        model.offset.data = model.trials[returns.argmin()]
        model.trials = None
        return {"return": returns.mean()}


class BestConfig(plugin.Config):
    eps: float = 0.1
    members: str = "uniform bump minq"


def within(config):
    return plugin.Threat(kind="bounded", norm="linf", eps=config.eps, adaptive=True)


@plugin.hookimpl
def register_tasks():
    return [
        plugin.TaskPlugin(name="point", factory=point, config=PointConfig, usual_agent="homing"),
        plugin.TaskPlugin(name="steep", factory=steep, config=PointConfig, usual_agent="homing"),
        plugin.TaskPlugin(name="sign", factory=sign, usual_agent="threshold"),
    ]


@plugin.hookimpl
def register_agents():
    trainer = plugin.Trainer(learner=DriftLearner)
    return [
        plugin.AgentPlugin(name="homing", factory=Homing, config=HomingConfig, usual_task="point"),
        plugin.AgentPlugin(name="threshold", factory=lambda context: Threshold(), usual_task="sign"),
        plugin.AgentPlugin(name="drift", factory=Drift, config=DriftConfig, trainer=trainer, usual_task="point"),
    ]


@plugin.hookimpl
def register_attacks():
    threat = plugin.Threat(kind="bounded", norm="linf", eps=0.1)
    trainer = plugin.Trainer(learner=BiasLearner)

    def ensemble(context):
        return plugin.Ensemble(members=context.config.members.split(), episodes=8)

    return [
        plugin.AttackPlugin(name="shift", factory=Shift, config=ShiftConfig, threat=lambda config: threat),
        plugin.AttackPlugin(name="bump", factory=Bias, config=BiasConfig, threat=within, trainer=trainer),
        plugin.AttackPlugin(name="best", config=BestConfig, threat=within, ensemble=ensemble),
    ]
