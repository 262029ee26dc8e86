"""The cross-entropy method (Rubinstein 1999), with one episode for each candidate and a whole population in a batch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Attack, AttackContext, AttackTrainContext, Learner

ELITE = 1 / 6
RATE = 0.6
"""How far the distribution moves to that of the elite. One episode is a noisy judge, so not all the way."""
LEAST_STD = 0.15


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
        count, kept = config.episodes, max(1, round(ELITE * config.episodes))
        population = model.population = model.genes + self.std * torch.randn(
            count, len(self.std), device=self.std.device
        )
        # Where the victim is paid for lasting, the worst candidates need not be played out.
        lasting = step > 0 and bool(self.paid_to_last)
        played = self.context.rollout(model, count, horizon=config.horizon, stragglers=count // 2 if lasting else 0)
        model.population = None
        returns = played.returns
        if step == 0:
            self.paid_to_last.fill_(bool((played.rewards >= 0).float().mean() > 0.9))
        if returns.min() < returns.max():
            # Ties, as where the victim survived, say nothing about which way to go.
            order = returns.argsort(stable=True)[:kept]
            elite = population[order[returns[order] < returns.max()]]
            weight = RATE * min(1, 2 * len(elite) / kept)
            spread = (elite - model.genes).square().mean(0).sqrt().lerp(elite.std(0, correction=0), 0.5)
            self.std.lerp_(spread, weight * len(elite) / kept).clamp_min_(LEAST_STD)
            model.genes.lerp_(elite.mean(0), weight)
        return {"return": returns.mean()}
