"""Faults. None looks at the victim, and each acts on every sensor: the runner restores those that are spared."""

from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Physics, by_row
from robustbench_rl.plugin import BuildContext


class Fault(Attack):
    probes = False

    def __init__(self, context: BuildContext[Any]) -> None:
        self.config = context.config


def _valid(readings: Tensor, context: AttackContext) -> Tensor:
    valid = context.ball.valid_range
    return readings.clamp(*valid) if valid else readings


class Bias(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return _valid(observation + self.config.eps * context.ball.scale, context)


class Drift(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        error = (self.config.eps * context.elapsed.double() / context.task.horizon).float()
        return _valid(observation + by_row(error, observation) * context.ball.scale, context)


class Quantize(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        step = self.config.step * context.ball.scale.double()
        rounded = (observation.double() / step).round() * step
        return _valid(rounded.float().where(rounded.isfinite(), observation), context)


class Delay(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        before = self.before(observation)[:, None].expand(-1, self.config.steps, *observation.shape[1:])
        waiting = before.where(by_row(context.elapsed == 0, before), context.memory.get("waiting", before))
        queue = torch.cat([waiting, observation[:, None]], 1)
        context.memory["waiting"] = queue[:, 1:]
        return queue[:, 0]

    def before(self, first: Tensor) -> Tensor:
        """What arrives until an episode's first value does."""
        return first


class ActionDelay(Delay):
    def before(self, first: Tensor) -> Tensor:
        return torch.zeros_like(first)


def _holding(lost: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
    context.memory["last"] = context.memory.get("last", observation).where(lost, observation)
    return context.memory["last"]


class Dropout(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        lost = context.rng.uniform(observation.shape) < self.config.rate
        return _holding(lost & by_row(context.elapsed > 0, observation), observation, context)


class Stuck(Fault):
    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return _holding(by_row(context.elapsed > self.config.after, observation), observation, context)


class ActionNoise(Fault):
    def perturb(self, action: Tensor, context: AttackContext) -> Tensor:
        return action + self.config.eps * context.rng.normal(action.shape)


class ActionGain(Fault):
    def perturb(self, action: Tensor, context: AttackContext) -> Tensor:
        return self.config.gain * action


class Factors(Fault):
    def perturb(self, physics: Physics, context: AttackContext) -> Physics:
        return physics._replace(**{name: factor * getattr(physics, name) for name, factor in self.config})


class Push(Fault):
    def perturb(self, physics: Physics, context: AttackContext) -> Physics:
        config = self.config
        since = context.elapsed - config.after
        acting = (since >= 0) & (since < (config.steps or context.task.horizon))
        physics.force[:, "xyz".index(config.axis)] += config.force * acting.double()
        return physics
