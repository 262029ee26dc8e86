"""A plugin written against release 1d283ac. Never adapt it: if it stops working, users' plugins have stopped too."""

import os
from typing import Annotated

import gymnasium
import numpy as np
import torch

from robustbench_rl import kit, plugin


class Sliders:
    """A slider moves by a fifth of the action, and is paid minus its distance from zero."""

    def __init__(self, count):
        self.x = np.zeros((count, 2))

    def reset(self, slots, seeds):
        self.x[slots] = [np.random.default_rng(seed).uniform(-1, 1, 2) for seed in seeds]
        return self.x[slots]

    def step(self, slots, actions):
        self.x[slots] = plugin.step_each(lambda slot, action: self.x[slot] + 0.2 * action.clip(-1, 1), slots, actions)
        never = np.zeros(len(slots), bool)
        return self.x[slots], -np.linalg.norm(self.x[slots], axis=1), never, never

    def close(self):
        pass


def slide(config):
    return plugin.Task(
        env_id="Slide",
        make_envs=Sliders,
        observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64),
        action_space=gymnasium.spaces.Box(-1, 1, (2,)),
        horizon=12,
        dataset=plugin.Recipe(id="released/slide-v0", agent="steer", parts=(plugin.Rollouts(steps=36),)),
        references=plugin.References(low=-12, high=0, source="made up"),
        min_return=-50,
        max_return=0,
        standard_attacks=("none", "nudge:eps=0.3"),
        defaults={"width": 8},
        episodes=3,
        shard_size=3,
    )


class Steer(kit.Policy):
    def act(self, observation, context):
        return -2 * observation + (0.1 * context.rng.normal(observation.shape) if context.explore else 0)


class MimicConfig(plugin.TrainConfig):
    steps: int = 40
    validations: int = 2
    validation_episodes: int = 3
    width: int = 32
    gain: Annotated[float, plugin.TEST_TIME] = 1.0

    @classmethod
    def defaults(cls, task, given):
        return super().defaults(task, given) | {"width": task.defaults.get("width", 4)}


class Mimic(kit.Policy):
    def __init__(self, context):
        super().__init__()
        size, self.gain = context.task.input_shape[0], context.config.gain
        self.standardize, self.range = kit.Standardizer(size), kit.ActionRange(context.task)
        self.network = kit.mlp([size, context.config.width, context.task.action_size], torch.nn.Tanh)

    def act(self, observation, context):
        return self.range.clip(self.gain * self.network(self.standardize(observation)))

    def q(self, observation, action):
        return -(observation + 0.2 * action).norm(dim=1, keepdim=True)


class MimicLearner(kit.Learner):
    """Clones the dataset's actions. The variable MIMIC_STOP names an update at which to act as if Ctrl-C was hit."""

    def __init__(self, context, noise=0.0):
        own = plugin.BuildContext(task=context.task, config=context.agent_config or context.config)
        self.model, self.noise, self.steps = Mimic(own).to(context.device), noise, own.config.steps
        self.model.standardize.fit(context.dataset.observations.to(context.device))
        self.buffer = kit.ReplayBuffer.from_episodes(context.task, context.dataset.episodes, context.device)
        self.optimizer = kit.Adam(self.model.parameters(), 0.03, final_share=0.5)
        self.descend = kit.Graphed(self._descend, context.device)

    def update(self, step):
        if os.environ.get("MIMIC_STOP") == str(step):
            raise KeyboardInterrupt
        self.optimizer.decay(step / self.steps)
        return self.descend(self.buffer.sample(16, 0.99))

    def _descend(self, batch):
        seen = batch.observation + self.noise * torch.randn_like(batch.observation)
        loss = (self.model.act(seen, None) - batch.action).square().mean()
        self.optimizer.descend(loss, max_norm=10)
        return {"loss": loss.detach()}


class JitterConfig(plugin.PresetConfig):
    sigma: float = 0.1


class Blend(kit.Filter):
    """Mixes each frame with the last estimate, by a share that is learned."""

    def __init__(self, context):
        super().__init__()
        self.share = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, observation, state, context):
        predicted = observation if state is None else state["estimate"] + 0.1 * context.last_action
        estimate = observation.lerp(predicted, self.share)
        return estimate, {"estimate": estimate}


class BlendConfig(plugin.TrainConfig):
    steps: int = 10
    validations: int = 1


class BlendLearner(kit.Learner):
    def __init__(self, context):
        self.model, self.frames = Blend(context).to(context.device), context.dataset.observations.to(context.device)
        self.optimizer = kit.Adam(self.model.parameters(), 0.03)

    def update(self, step):
        one, other = self.frames + torch.randn(2, *self.frames.shape, device=self.frames.device)
        loss = (one.lerp(other, self.model.share) - self.frames).square().mean()
        self.optimizer.descend(loss)
        return {"loss": loss}


class NudgeConfig(plugin.Config):
    eps: float


class Nudge(kit.Attack):
    """One signed step down the critic, with momentum from step to step."""

    def perturb(self, observation, context):
        point = context.ball.sample(context.rng)[0].requires_grad_()
        value = context.victim.q(context.true_input, context.victim(point).output)
        context.memory["way"] = context.memory.get("way", 0) - torch.autograd.grad(value.sum(), point)[0]
        return context.ball.project(observation + context.ball.step(context.memory["way"], context.ball.radius))


@plugin.hookimpl
def register_tasks():
    return [plugin.TaskPlugin(name="slide", summary="A slider", factory=slide, usual_agent="mimic")]


@plugin.hookimpl
def register_agents():
    return [
        plugin.AgentPlugin(name="steer", factory=lambda context: Steer(), usual_task="slide"),
        plugin.AgentPlugin(
            name="mimic",
            factory=f"{__name__}:Mimic",
            config=MimicConfig,
            trainer=plugin.Trainer(learner=MimicLearner, seconds=lambda context: 1),
            needs=["dataset", "continuous-actions"],
            offers=["critic", "mimicry"],
            usual_task="slide",
        ),
    ]


@plugin.hookimpl
def register_defenses():
    return [
        plugin.DefensePlugin(
            name="blend",
            factory=Blend,
            config=BlendConfig,
            trainer=plugin.Trainer(learner=BlendLearner),
            needs=["dataset"],
        ),
        plugin.DefensePlugin(
            name="jitter",
            config=JitterConfig,
            agent_trainer=plugin.Trainer(learner=lambda context: MimicLearner(context, context.config.sigma)),
            smoothing=lambda config: config.sigma,
            needs=["mimicry"],
            usual_agent="mimic",
        ),
    ]


@plugin.hookimpl
def register_attacks():
    return [
        plugin.AttackPlugin(
            name="nudge",
            factory=lambda context: Nudge(),
            config=NudgeConfig,
            needs=lambda config: ["critic"],
            threat=lambda config: plugin.Threat(kind="bounded", norm="linf", eps=config.eps, adaptive=True),
        )
    ]
