"""ATLA (Zhang et al. 2021, arXiv:2101.08452) and PA-ATLA (Sun et al. 2022, arXiv:2106.05087).

The agent sees only what an attacker delivers, and PPO trains that attacker on minus the agent's reward. An `sa-rl`
attacker chooses the error itself. A `pa-ad` one chooses a direction among the actions, and one sign step follows it.
"""

import torch
from torch import Tensor

from robustbench_rl.kit import Ball, Ppo, PpoActor, PpoSettings, Scene, Segment, Standardizer, TrainContext
from robustbench_rl_plugins.defenses.atla import AtlaConfig
from robustbench_rl_plugins.defenses.sa_ppo.method import SaPpo

LIMIT = 8.0  # in stds
MINIBATCHES = 8
STATISTICS_RATE = 0.05


def pushed(scene: Scene, ball: Ball, direction: Tensor) -> Tensor:
    """The corner of the ball that moves the policy's output furthest along a direction, if the policy is linear."""
    with torch.enable_grad():
        true = ball.center.detach().requires_grad_()
        (gradient,) = torch.autograd.grad((scene.policy(true) * direction).sum(), true)
    return ball.at(gradient.sign())


class Atla(SaPpo):
    def __init__(self, context: TrainContext[AtlaConfig]) -> None:
        super().__init__(context)
        config, task = context.config, context.task
        (size,) = task.observation_space.shape
        outputs = size if config.adversary == "sa-rl" else task.action_size
        self.standardize = Standardizer(size).to(context.device)
        self.actor = PpoActor(size, outputs, discrete=False).to(context.device)
        settings = PpoSettings(lr=config.adversary_lr, epochs=config.adversary_epochs, minibatches=MINIBATCHES)
        self.ppo = Ppo(self.actor, settings)
        self.log: list[tuple[Tensor, Tensor]] = []

    def perturb(self, scene: Scene, step: Tensor) -> Tensor:
        features = self.standardize(scene.observation).clamp(-LIMIT, LIMIT)
        choice, ball = self.actor.sample(features), self.grown(scene)
        self.log.append((features, choice))
        if self.config.adversary == "sa-rl":
            return ball.at(choice)
        # Raising every discrete action's score alike changes nothing.
        return pushed(scene, ball, choice - choice.mean(1, keepdim=True) if self.context.task.discrete else choice)

    def review(self, segment: Segment) -> Tensor:
        features, choices = (torch.stack(column) for column in zip(*self.log, strict=True))
        self.log.clear()
        features, choices, rewards, lengths, finished = segment.by_episode(features, choices, -segment.reward)
        self.ppo.update(features, choices, rewards, lengths, finished)
        frames = segment.observation.flatten(0, 1)[:, -features.shape[2] :]
        self.standardize.fit(frames, STATISTICS_RATE if self.progress else 1)
        return segment.advantage
