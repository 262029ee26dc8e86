"""The course of its training: a race between rules, and then PPO from the winner."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from robustbench_rl.kit import AttackTrainContext, Learner
from robustbench_rl_plugins.attacks.trained import AnnealConfig
from robustbench_rl_plugins.attacks.trained.anneal.baseline import Baseline
from robustbench_rl_plugins.attacks.trained.anneal.descent import Descent
from robustbench_rl_plugins.attacks.trained.anneal.policy import Anneal
from robustbench_rl_plugins.attacks.trained.anneal.race import Race

NEARBY = 2  # under a ceiling this low, it starts at eps
EXPLORATION = 0.3  # the std of PPO's noise around a winner, whose timing more would upset
PATIENCE, PROGRESS = 5, 0.98  # PPO has stalled once so many updates have not brought the budget down to this share


class Annealing(Learner):
    model: Anneal
    half_precision = False  # a winning rule is often a close thing

    def __init__(self, context: AttackTrainContext[AnnealConfig]) -> None:
        self.context, self.config, self.model = context, context.config, Anneal(context)
        self.baseline = Baseline(context)
        self.model.fit_to(steers=self.baseline.steers, hold=self.baseline.hold)
        self.model.to(context.device).standardize.fit(self.baseline.states)
        self._take_up()
        if self.config.validations == 1:  # there is nothing to compare, so no episodes are spent on it
            self.selection = "last checkpoint"
        self.raced = round(self.config.race * self.config.steps) if self.config.starts else 0
        self.trained = torch.tensor(False)
        """Whether PPO starts from an attacker that has been trained, here or before."""
        self.budgets = torch.full((self.config.steps + 1,), self.config.eps, dtype=torch.float64)
        """Before each update, and after the last."""

    def update(self, step: int) -> Mapping[str, Tensor]:
        if step == 0:
            self._start()
        budget = self.budgets[step].item()
        if step < self.raced:
            budget = self.race.advance(step / self.raced, (step + 1) / self.raced)
        elif not self._stalled(step):
            budget = self.descent.advance(budget, trained=bool(self.trained), first=step == self.raced)
        self.budgets[step + 1] = budget
        return {"budget": self.budgets[step + 1]}

    def _take_up(self) -> None:
        """Make what trains the attacker, in its present form."""
        self.race = Race(self.context, self.baseline, self.model.to(self.context.device)).to(self.context.device)
        self.descent = Descent(self.context, self.baseline, self.model)

    def _start(self) -> None:
        """The core may have given the attacker weights to train on from, and so another form."""
        if self.descent.ppo.actor is not self.model.actor:
            self._take_up()
        log_std = self.model.actor.log_std
        assert log_std is not None
        afresh = not log_std.any()
        if self.config.ceiling > NEARBY:
            self.budgets[0] = self.race.easy_budget()
        self.race.start(self.budgets[0].item(), afresh=afresh)
        if self.trained.fill_(bool(self.raced) or not afresh):
            log_std.detach().fill_(math.log(EXPLORATION))

    def _stalled(self, step: int) -> bool:
        """Above eps, that is. At eps itself it goes on, for the lowest return."""
        if step < self.raced + 2 * PATIENCE or self.budgets[step] <= self.config.eps:
            return False
        return bool(self.budgets[step - PATIENCE + 1 : step + 1].min() > PROGRESS * self.budgets[step - PATIENCE])
