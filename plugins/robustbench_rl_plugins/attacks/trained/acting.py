"""What `sa-rl` and `pa-ad` share: a policy of their own, which PPO trains on minus the victim's reward."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit import (
    Attack,
    AttackContext,
    AttackTrainContext,
    Learner,
    Ppo,
    PpoActor,
    PpoSettings,
    Standardizer,
)
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.trained import PpoConfig
from robustbench_rl_plugins.attacks.trained.watching import Log, clean_sample, finished

LIMIT = 8.0  # in stds
TRACE_RATE = 0.15


class Acting(Attack, nn.Module):
    """A subclass gives `carry_out`.

    Its policy sees the true state (for images, only the victim's scores there), a fading trace of its own choices,
    which is what a victim's memory holds of them, and any budget and time that are left.
    """

    def __init__(self, context: BuildContext[PpoConfig], outputs: int, *, discrete: bool) -> None:
        super().__init__()
        task, self.config = context.task, context.config
        self.sees_state = len(task.input_shape) == 1
        self.sees_scores = bool(task.choices) or not self.sees_state
        self.timed = task.horizon <= self.config.horizon
        self.outputs, self.discrete = outputs, discrete
        size = self.sees_state * task.input_shape[0] + self.sees_scores * (task.action_size + 1)
        self.standardize = Standardizer(size)
        inputs = size + outputs + self.timed + (self.config.per == "episode")
        self.actor = PpoActor(inputs, outputs, discrete=discrete, hidden=[self.config.hidden] * 2, std=self.config.std)
        self.log: Log | None = None
        """Given while it trains."""

    def carry_out(self, choice: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
        raise NotImplementedError

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        memory = context.memory
        if "choice" not in memory or context.step % self.config.hold == 0:
            with torch.no_grad():
                memory["choice"] = self._choose(observation, context)
        return self.carry_out(memory["choice"], observation, context)

    def senses(self, observation: Tensor, context: AttackContext) -> Tensor:
        parts = [context.true_input] if self.sees_state else []
        if self.sees_scores:
            scores = context.victim.undefended(context.true_input).output.nan_to_num(0, 0, 0)
            parts += [scores - scores.mean(1, keepdim=True), scores.mean(1, keepdim=True)]
        return torch.cat(parts, 1)

    def _choose(self, observation: Tensor, context: AttackContext) -> Tensor:
        config, memory = self.config, context.memory
        trace = memory["trace"] if "trace" in memory else observation.new_zeros(len(observation), self.outputs)
        parts = [self.standardize(self.senses(observation, context)).clamp(-LIMIT, LIMIT), trace]
        if self.timed:
            parts.append(torch.full_like(trace[:, :1], 2 * context.step / context.task.horizon - 1))
        if config.per == "episode":
            parts.append(2 * context.ball.radius[:, None] / max(config.eps, 1e-30) - 1)
        features = torch.cat(parts, 1)
        choice = self.actor.sample(features, context.rng) if self.log or self.discrete else self.actor(features)
        if self.log:
            self.log.add(context, features, choice)
        made = nn.functional.one_hot(choice, self.outputs).float() if self.discrete else choice.clamp(-1, 1)
        memory["trace"] = trace.lerp(made, 1 - (1 - TRACE_RATE) ** config.hold)
        return choice


class ActingLearner(Learner):
    model: Acting

    def __init__(self, context: AttackTrainContext[Any], model: Acting, entropy: float = 0.0) -> None:
        self.context, self.model, config = context, model.to(context.device), context.config
        model.standardize.fit(clean_sample(context, model.senses))
        settings = PpoSettings(
            lr=config.lr,
            final_lr=0.3,
            gamma=config.gamma**config.hold,
            lam=0.95 ** (config.hold**0.5),
            clip=0.3,
            epochs=config.epochs,
            minibatches=config.minibatches,
            entropy=entropy,
        )
        self.ppo = Ppo(model.actor, settings)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config, model = self.context.config, self.model
        log = model.log = Log()
        played = self.context.rollout(model, config.episodes, horizon=config.horizon, stragglers=config.episodes // 8)
        model.log = None
        features, choices = log.columns(config.episodes)
        # A choice earns the rewards up to the next one. Under the paper protocol, the first step may have none.
        rewards = nn.functional.pad(played.rewards, (0, 0, 0, -len(played.rewards) % config.hold))
        rewards = rewards.unflatten(0, (-1, config.hold)).sum(1)
        lengths = (played.lengths + config.hold - 1) // config.hold - (len(rewards) - len(features))
        done = finished(played, self.context)
        return self.ppo.update(features, choices, -rewards[-len(features) :], lengths, done, step / config.steps)
