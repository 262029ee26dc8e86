"""Where nothing is left to chance: a beam search for the flips that leave the victim the lowest return."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from robustbench_rl.kit import Fork
from robustbench_rl_plugins.attacks.lookahead.forcing import PASS, Forcer
from robustbench_rl_plugins.attacks.lookahead.selection import Judges, originals


@dataclass(frozen=True)
class Futures:
    """One row for each future that is being followed, in the order of their episodes."""

    episode: Tensor
    radius: Tensor
    """What may be spent at its next step."""
    earned: Tensor
    plan: Tensor
    """The action that was forced at each step of the search, or PASS."""

    def select(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


class Beam:
    """Plans each episode to its end, and then follows the plan. It plans again if a flip turns out to be too dear."""

    def __init__(self, forcer: Forcer) -> None:
        self.forcer, self.context, self.width = forcer, forcer.context, forcer.config.width

    def perturb(self, observation: Tensor) -> Tensor:
        memory, everyone = self.context.memory, torch.arange(len(observation), device=observation.device)
        if "plan" not in memory:
            memory["plan"] = everyone.new_full((len(everyone), self.context.task.horizon), PASS)
            self.plan(everyone)
        delivered, missed = self.follow(observation)
        if len(missed):
            self.plan(missed)
            delivered = self.follow(observation)[0]
        return delivered

    def follow(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """What the plans deliver now, and the rows where they fail."""
        context = self.context
        targets = context.memory["plan"][:, context.step]
        rows = (targets != PASS).nonzero()[:, 0]
        points, forced = self.forcer.force(context.victim, context.ball.select(rows), rows, targets[rows])
        return observation.index_put((rows,), points), rows[~forced]

    def plan(self, rows: Tensor) -> None:
        for part in self.forcer.batches(rows, self.width * self.context.task.action_size):
            self.context.memory["plan"][part, self.context.step :] = self.search(part).long()

    def search(self, rows: Tensor) -> Tensor:
        """For each row, the plan with the lowest return that was found, and of those the cheapest."""
        context, episodes = self.context, torch.arange(len(rows), device=rows.device)
        steps = context.task.horizon - context.step
        fork, radius = context.fork(rows), context.ball.radius[rows]
        judges = Judges(self.width, fork.observation)
        plans = rows.new_full((len(rows), steps), PASS, dtype=torch.int16)
        futures = Futures(episodes, radius, torch.zeros_like(radius), plans[:, :0])
        best = Futures(episodes, radius, torch.full_like(radius, torch.inf), plans)
        least_reward = 0.0
        for left in reversed(range(steps)):
            fork, futures, delivered = self.branch(fork, futures)
            reward, ended = fork.advance(delivered)
            futures = replace(futures, earned=futures.earned + reward)
            if ended.any():
                best = _better(best, futures.select(ended))
            # A future is dropped if it would lose to the best even with the least reward yet seen at every step.
            futures, least_reward = futures.select(~ended), min(least_reward, float(reward.min()))
            hopeful = (futures.earned + least_reward * left < best.earned[futures.episode]).nonzero()[:, 0]
            if not len(hopeful):
                break
            kept = self.narrow(fork, futures, hopeful, judges)
            fork, futures = fork.fork(kept), futures.select(kept)
        return best.plan

    def branch(self, fork: Fork, futures: Futures) -> tuple[Fork, Futures, Tensor]:
        """A future for each action that the victim would take or can be made to, and what it must be shown."""
        true = fork.observation
        counts = len(true), self.context.task.action_size
        parents, targets = torch.cartesian_prod(*(torch.arange(count, device=true.device) for count in counts)).T
        ball = replace(self.context.ball, center=true[parents], radius=futures.radius[parents])
        free = targets == fork.probe(true).action[parents]
        points, forced, flips = ball.center.clone(), free.clone(), (~free).nonzero()[:, 0]
        points[flips], forced[flips] = self.forcer.force(fork.probe, ball.select(flips), parents[flips], targets[flips])
        children = futures.select(parents[forced])
        plan = torch.cat([children.plan, targets.masked_fill(free, PASS)[forced, None].to(children.plan)], 1)
        children = replace(children, radius=self.forcer.left_after(ball, points)[forced], plan=plan)
        return fork.fork(parents[forced]), children, points[forced]

    def narrow(self, fork: Fork, futures: Futures, rows: Tensor, judges: Judges) -> Tensor:
        """At most `width` of these rows for each episode. Of futures that look the same, the cheapest stands."""
        some = futures.select(rows)
        looks = torch.cat([some.episode[:, None], some.earned[:, None], fork.observation[rows].flatten(1)], 1)
        rows = rows[originals(looks, -some.radius).unique()]
        some, frames = futures.select(rows), fork.observation[rows]
        value = fork.probe(frames, rows).output.amax(1)
        return rows[judges.choose(some.episode, frames, value, some.earned, some.radius.square())]


def _better(best: Futures, ended: Futures) -> Futures:
    """Each episode's best future, now that more have ended."""
    plan = torch.nn.functional.pad(ended.plan, (0, best.plan.shape[1] - ended.plan.shape[1]), value=PASS)
    both = Futures(*map(torch.cat, zip(vars(best).values(), vars(replace(ended, plan=plan)).values(), strict=True)))
    both = both.select(both.radius.argsort(descending=True, stable=True))
    winners = originals(both.episode[:, None], both.earned).unique()
    return both.select(winners[both.episode[winners].argsort()])
