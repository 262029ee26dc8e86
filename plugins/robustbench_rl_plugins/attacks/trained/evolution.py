"""The cross-entropy method (Rubinstein 1999), with one episode for each candidate and a whole population in a batch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Attack, AttackContext, AttackTrainContext, Learner
from robustbench_rl_plugins.attacks.trained.watching import finished

LEAST_STD = 0.15
STD_INERTIA = 8.0  # the candidates that the old spread counts for


class Evolved(Attack, nn.Module):
    """An attack that a vector of numbers describes."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.genes = nn.Parameter(torch.zeros(size), requires_grad=False)
        self.population: Tensor | None = None
        """While it trains: another vector for each episode."""

    def own_genes(self, context: AttackContext) -> Tensor:
        """One row for each running episode."""
        return self.genes.expand(len(context.rows), -1) if self.population is None else self.population[context.rows]


class Evolution(Learner):
    model: Evolved
    half_precision = False

    def __init__(self, context: AttackTrainContext[Any], model: Evolved, std: Tensor) -> None:
        self.context, self.model, self.std = context, model.to(context.device), std.to(context.device)
        self.paid_to_last = torch.tensor(False)

    def update(self, step: int) -> Mapping[str, Tensor]:
        model, config = self.model, self.context.config
        count = config.episodes
        population = model.population = model.genes + self.std * torch.randn(
            count, len(self.std), device=self.std.device
        )
        # Where the victim is paid for lasting, the candidates that it outlasts need not be played out.
        stragglers = count // 2 if self.paid_to_last else 0
        played = self.context.rollout(model, count, horizon=config.horizon, stragglers=stragglers)
        model.population = None
        returns, ended = played.returns, finished(played, self.context)
        rising = ((played.lengths - played.lengths.float().mean()) * (returns - returns.mean())).sum() >= 0
        self.paid_to_last.fill_(bool(rising and (played.rewards[0] > 0).all() and (returns > 0).all()))
        if ended.any() and stragglers:  # a victim that was still going may be slow, but it has more to come
            returns = returns.where(ended, returns.max())
        # Weights by harm done lower the mean return. Weights by rank would favour a rare early fall over a likely one.
        bar = returns.median() if returns.median() > returns.min() else returns.max()
        if (harm := (bar - returns).clamp_min(0)).any():
            weights = harm / harm.sum()
            judged, mean = 1 / weights.square().sum(), weights @ population
            spread = (weights @ (population - mean).square()).sqrt()
            self.std.lerp_(spread, judged / (judged + STD_INERTIA)).clamp_min_(LEAST_STD)
            model.genes.lerp_(mean, judged / (judged + 1))
        return {"return": returns.mean()}
