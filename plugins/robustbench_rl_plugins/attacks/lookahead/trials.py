"""Where chance has a part: short runs of one forced action, each tried in several copies against doing nothing."""

from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.kit import Ball
from robustbench_rl_plugins.attacks.lookahead.forcing import PASS, Forcer, Responder
from robustbench_rl_plugins.attacks.lookahead.selection import originals

LENGTHS, NOISY_LENGTHS = (3, 1), (4, 16, 1)  # of runs, against a victim without noise and with it
ROUND = 2  # trials after which the worse half of the runs is dropped, and any that has done no harm
CONFIDENCE = 2.5  # standard errors by which a run must beat doing nothing, to be paid for out of an episode's budget
LOOKS = 10  # however narrow the Q gaps, it looks ahead this many times in a full episode
MERGE_EVERY = 5


class Trials:
    """A run is a row of two numbers: the action to force, and for how many more steps."""

    def __init__(self, forcer: Forcer) -> None:
        self.forcer, self.context, self.config = forcer, forcer.context, forcer.config
        self.noisy = self.context.victim.random

    def perturb(self, observation: Tensor) -> Tensor:
        context, everyone = self.context, torch.arange(len(observation), device=observation.device)
        scores = self.forcer.scores(context.victim, observation, everyone)
        runs = context.memory.setdefault("runs", everyone.new_zeros(len(everyone), 2))
        looking = self.worth_a_look(scores) & (runs[:, 1] == 0) & (context.ball.radius > 0)
        for rows in self.forcer.batches(everyone[looking], (self.config.width + 1) * ROUND * self.config.samples):
            runs[rows] = self.choose(rows, scores[rows])
        if self.config.per == "step":  # nothing is saved by waiting, so fall back on the victim's own opinion
            idle = runs[:, 1] == 0
            runs[idle, 0], runs[idle, 1] = self.worst(everyone, scores)[idle], 1
        delivered = self.deliver(context.victim, context.ball, runs)
        runs[:, 1] = (runs[:, 1] - 1).clamp_min(0)
        return delivered

    def worth_a_look(self, scores: Tensor) -> Tensor:
        """Simulation is dear, so it is kept for the steps at which the victim thinks that most is at stake."""
        memory = self.context.memory
        gap = (scores.amax(1, keepdim=True) - scores).nan_to_num(posinf=0).amax(1)
        memory["gaps"] = memory.get("gaps", 0) + torch.stack([gap, torch.ones_like(gap)], 1)
        total, count = memory["gaps"].T
        due = (count - 1) % max(1, self.context.task.horizon // LOOKS) == 0
        return due | (gap >= self.config.threshold * total / count)

    def deliver(self, probe: Responder, ball: Ball, runs: Tensor) -> Tensor:
        rows = ((runs[:, 1] > 0) & (runs[:, 0] != PASS)).nonzero()[:, 0]
        if not len(rows):
            return ball.center
        own, (targets, left) = ball.select(rows), runs[rows].T
        if not self.noisy:
            return ball.center.index_put((rows,), self.forcer.force(probe, own, rows, targets)[0])
        share = own.with_radius(own.radius / left.sqrt()) if self.config.per == "episode" else own
        return ball.center.index_put((rows,), self.forcer.push(probe, share, rows, targets))

    def reachable(self, rows: Tensor, scores: Tensor) -> Tensor:
        """For each row and action, whether a run could start with it."""
        allowed = scores.isfinite()
        if not self.noisy:
            allowed.scatter_(1, scores.argmax(1, keepdim=True), False)
            place, targets = allowed.nonzero().T
            ball = self.context.ball.select(rows[place])
            allowed[place, targets] = self.forcer.force(self.context.victim, ball, rows[place], targets)[1]
        return allowed

    def worst(self, rows: Tensor, scores: Tensor) -> Tensor:
        """The action within reach that the policy likes least at the true state."""
        allowed = self.reachable(rows, scores)
        scores = self.context.victim.undefended(self.context.true_input).output
        return scores.masked_fill(~allowed, torch.inf).argmin(1).masked_fill(~allowed.any(1), PASS)

    def choose(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Each row's most harmful run, or one of no steps."""
        runs, alive = self.candidates(rows, scores)
        nothing = torch.zeros_like(runs[:, :1])
        if self.context.task.min_return == 0 and (some := alive.any(1)).any():
            # Where the victim is about to earn nothing anyway, there is nothing to take from it.
            alive[some] &= (self.play(rows[some], nothing[some, 0]) != 0).any(1, keepdim=True)
        chosen, harms = nothing[:, 0].clone(), scores.new_zeros(*alive.shape, 0)
        tried, everyone = torch.cat([nothing, runs], 1), torch.arange(len(rows), device=rows.device)
        while (count := harms.shape[2] + ROUND) <= self.config.trials and alive.any():
            place, run = torch.cat([alive.any(1, keepdim=True), alive], 1).nonzero().T
            returns = scores.new_zeros(*tried.shape[:2], ROUND)
            returns[place, run] = self.play(rows[place], tried[place, run])
            harms = torch.cat([harms, returns[:, :1] - returns[:, 1:]], 2)
            mean = harms.mean(2).masked_fill(~alive, 0)
            order = mean.argsort(dim=1, descending=True, stable=True)
            alive &= (mean > 0) & (order.argsort(1) < (alive.sum(1, keepdim=True) + 1) // 2)
            if count >= 2 * ROUND:
                best = everyone, order[:, 0]
                doubt = CONFIDENCE * harms[best].std(1) / count**0.5 if self.config.per == "episode" else 0
                sure = alive[best] & (mean[best] >= doubt)
                chosen[sure], alive[sure] = runs[best][sure], False
        return chosen

    def candidates(self, rows: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, `width` runs at most, and which of them are real.

        Runs of the first length come first, and of those the actions that the victim likes least.
        """
        lengths, allowed = rows.new_tensor(NOISY_LENGTHS if self.noisy else LENGTHS), self.reachable(rows, scores)
        targets = scores.argsort(dim=1, stable=True).repeat(1, len(lengths))
        runs = torch.stack([targets, lengths.repeat_interleave(scores.shape[1]).expand_as(targets)], 2)
        real = allowed.gather(1, targets)
        first = (~real).byte().argsort(dim=1, stable=True)[:, : self.config.width]
        return runs.take_along_dim(first[..., None], 1), real.gather(1, first)

    def play(self, rows: Tensor, runs: Tensor) -> Tensor:
        """The victim's return over `depth` steps, for each run and trial. In one trial, a row's runs share noise."""
        context, copies = self.context, torch.arange(len(rows) * ROUND, device=rows.device)
        rows, runs = rows.repeat_interleave(ROUND), runs.repeat_interleave(ROUND, 0)
        luck = rows * ROUND + copies % ROUND
        fork, radius = context.fork(rows, luck), context.ball.radius[rows]
        rewards = torch.zeros_like(radius)
        returns, stand_in, running = torch.zeros_like(radius), copies.clone(), copies
        before = fork.observation
        for step in range(1, self.config.depth + 1):
            ball = replace(context.ball, center=fork.observation, radius=radius[running])
            delivered = self.deliver(fork.probe, ball, runs[running])
            radius[running], runs[:, 1] = self.forcer.left_after(ball, delivered), runs[:, 1] - 1
            reward, ended = fork.advance(delivered)
            returns += rewards.index_put((running,), reward)[stand_in]
            running, before = running[~ended], delivered[~ended]
            if not len(running):
                break
            if step % MERGE_EVERY == 0 and (runs[running, 1] <= -context.task.frames).all():
                # Most flips are soon undone. Copies with the same luck that look the same again are played as one.
                looks = torch.cat([luck[running, None], before.flatten(1), fork.observation.flatten(1)], 1)
                first = originals(looks, running)
                stand_in = copies.index_put((running,), running[first])[stand_in]
                running = running[kept := first.unique()]
                fork = fork.fork(kept, luck[running])
        return returns.view(-1, ROUND)
