"""Populations of linear rules, which evolve side by side, each with a budget of its own. The slower ones drop out.

A rule plays one episode in each generation. Those that win, with the least budget and the most harm, are the parents
of the next. A population that has yet to win goes by how much return its rules take, and how far they drive the state.
"""

import torch
from torch import Tensor, nn

from robustbench_rl.kit import AttackTrainContext
from robustbench_rl_plugins.attacks.trained import AnnealConfig
from robustbench_rl_plugins.attacks.trained.anneal.baseline import Baseline
from robustbench_rl_plugins.attacks.trained.anneal.policy import Anneal
from robustbench_rl_plugins.attacks.trained.anneal.rules import mutated, random_rules

FEWEST_RULES = 32  # in a population
EASY = 0.2  # the share of random rules that win at an easy budget
STARTS = (0.45, 0.8)  # the range of first budgets, as shares of that. Higher up, crude rules crowd out subtle ones
TASTES = ((1.0, 0.0), (1.0, 0.3), (0.3, 1.0))  # before any win: the weights of return taken, and of distance
WINS, GAIN, RISE, FALL = 0.15, 0.3, 0.04, 0.15  # a budget moves to keep this share winning, by at most these shares
FEW_WINS = 0.02  # a population with fewer is behind all that win, and the further behind the smaller its budget
JITTER = 0.05  # of each rule's budget
PARENTS = 0.1
CUTS = (0.4, 0.7)  # the shares of the race after which half of the populations drop out
FINALISTS = 16


class Race(nn.Module):
    rules: Tensor
    budgets: Tensor
    tastes: Tensor
    """These three have a row for each rule. A population's rows are together."""
    populations: Tensor

    def __init__(self, context: AttackTrainContext[AnnealConfig], baseline: Baseline, model: Anneal) -> None:
        super().__init__()
        config, count = context.config, max(1, context.config.starts)
        self._context, self._baseline, self._attack = context, baseline, [model]  # a list keeps it out of the state
        self._least, self._most = config.eps, config.eps * config.ceiling
        size = max(FEWEST_RULES, config.episodes // count)
        self.register_buffer("rules", random_rules(model.rule.expand(count * size, -1, -1)))
        self.register_buffer("budgets", torch.full((count * size,), config.eps))
        self.register_buffer("tastes", torch.tensor(TASTES * count)[:count].repeat_interleave(size, 0))
        self.register_buffer("populations", torch.tensor(count))

    def easy_budget(self) -> float:
        """Where a fair share of random rules win. It takes one generation, with budgets of all sizes."""
        radii = self._least * self._context.config.ceiling ** self._spread(len(self.rules))
        wins = self._share((self._play(self.rules, radii)[0] < 0.5).float())
        return radii[(wins - EASY).cumsum(0).argmin()].item()

    def start(self, easy: float, *, afresh: bool) -> None:
        """Otherwise the rules are variants of the attacker's own."""
        count = int(self.populations)
        shares = STARTS[0] * (STARTS[1] / STARTS[0]) ** self._spread(count)
        self.budgets.copy_((easy * shares).clamp_min(self._least).repeat_interleave(len(self.rules) // count))
        if not afresh:
            self.rules = mutated(self._attack[0].rule.expand_as(self.rules))

    def advance(self, done: float, progress: float) -> float:
        """Take the race from a share `done` to `progress`. At its end, the attacker gets the best rule.

        Return the leader's budget.
        """
        steps = 0
        while steps < self._baseline.cut:  # short episodes leave time for more generations
            parents, standing, length = self._generation()
            steps += max(length, self._baseline.cut // 6)
            leaders = standing.argsort()
            budget, best = self.budgets[parents[leaders[0], 0]].clamp_min(self._least), self.rules[parents[leaders[0]]]
            for _ in (cut for cut in CUTS if steps >= self._baseline.cut and done < cut <= progress):
                leaders = leaders[: max(1, len(leaders) // 2)]
            self._breed(parents[leaders])
        if progress >= 1:
            self._attack[0].rule.copy_(self._surest(best, budget))
        return budget.item()

    def _generation(self) -> tuple[Tensor, Tensor, int]:
        """Each population's parents, best first; its standing, the lower the better; and the steps that it took."""
        count = int(self.populations)
        radii = (self.budgets * (JITTER * torch.randn_like(self.budgets)).exp()).clamp(self._least, self._most)
        kept, length = self._play(self.rules, radii)
        farthest = self._attack[0].farthest
        promise = self.tastes[:, 0] * kept - self.tastes[:, 1] * farthest / farthest.median().clamp_min(1e-6)
        won = kept < 0.5
        thrift = (radii / self.budgets).nan_to_num(1).log() + kept.clamp_min(-100) / 2
        order = torch.where(won, thrift - 10, promise).view(count, -1)  # any win comes before the rest
        firsts = torch.arange(0, len(kept), order.shape[1], device=kept.device)[:, None]
        parents = firsts + order.argsort(1)[:, : round(PARENTS * order.shape[1])]
        wins, budgets = self._share(won.view(count, -1).float().mean(1)), self.budgets[firsts[:, 0]]
        level, winning = budgets.clamp_min(self._least).log(), wins >= FEW_WINS
        standing = kept[parents].mean(1) / 2 + (level - GAIN * wins).where(winning, 100 - level)
        change = (GAIN * (WINS - wins)).clamp(-FALL, RISE) if winning.any() else torch.full_like(wins, 2 * RISE)
        moved = budgets * change.exp()
        self.budgets = moved.clamp(self._least * (1 - FALL), self._most).repeat_interleave(order.shape[1])
        return parents, standing, length

    def _breed(self, parents: Tensor) -> None:
        picks = torch.randint(parents.shape[1], (len(parents), len(self.rules) // len(parents)), device=parents.device)
        rows = parents.gather(1, picks).flatten()
        self.rules, self.budgets, self.tastes = mutated(self.rules[rows]), self.budgets[rows], self.tastes[rows]
        self.populations.fill_(len(parents))

    def _surest(self, parents: Tensor, budget: Tensor) -> Tensor:
        """One episode can be luck, so the best parents and their mean play several more."""
        finalists = torch.cat([parents.mean(0, keepdim=True), parents[: FINALISTS - 1]])
        rules = finalists.repeat(len(self.rules) // len(finalists), 1, 1)
        kept, _ = self._play(rules, budget.expand(len(rules)))
        return finalists[kept.view(-1, len(finalists)).mean(0).argmin()]

    def _play(self, rules: Tensor, radii: Tensor) -> tuple[Tensor, int]:
        (model,), cut = self._attack, self._baseline.cut
        model.rules, model.radius, model.farthest = rules, radii, torch.zeros_like(radii)
        with self._context.stream(model, len(rules), horizon=cut) as stream:
            played = stream.play(cut, stragglers=len(rules) // 4 if self._baseline.ends_hurt else 0)
        model.rules = model.radius = None
        return self._baseline.kept(played), int(played.length.max())

    def _spread(self, count: int) -> Tensor:
        return torch.linspace(0, 1, count, device=self.rules.device)

    def _share(self, wins: Tensor) -> Tensor:
        return (wins - self._baseline.mishaps) / (1 - self._baseline.mishaps)
