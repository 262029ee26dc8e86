"""The least change to an observation that makes the victim take a given action."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, Ball, Response
from robustbench_rl_plugins.attacks.ascent import where
from robustbench_rl_plugins.attacks.lookahead import LookaheadConfig
from robustbench_rl_plugins.attacks.search import margin
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.unmasking import DIRECTIONS, differences

Responder = Callable[[Tensor, Tensor], Response]
"""The probe of the real victim, or of a fork's."""

PASS = -1  # in place of a target: leave the observation alone
OVERSHOOT = 1.02
LEAST_STEP = 1e-3  # of the radius, so that a flip survives the rounding of another batch
HOPELESS = 2.0  # a search ends where a linear victim would need this many times the radius
ESTIMATE_SHARE = 0.125  # of the radius: the step of a finite difference
MAX_COPIES, MAX_NUMBERS = 2**15, 2**23  # in one batch of copies, and in their frame stacks


@dataclass(frozen=True)
class Forcer:
    """Serves one real step, and every copy that is made at it."""

    config: LookaheadConfig
    slopes: Slopes
    context: AttackContext
    masked: bool = False
    """Whether the victim hides its gradients, so that they must be estimated."""

    def batches(self, rows: Tensor, copies: int) -> tuple[Tensor, ...]:
        """The rows in parts that fit in memory, if each row has this many copies."""
        most = min(MAX_COPIES, MAX_NUMBERS // self.context.true_input[0].numel())
        most //= 2 * DIRECTIONS if self.masked else 1
        return rows.split(max(1, most // copies)) if len(rows) else ()

    def scores(self, probe: Responder, observation: Tensor, rows: Tensor) -> Tensor:
        """The victim's score for each action. A random victim's is a mean over draws."""
        return probe(self.slopes.draws(observation, self.context), rows).output.mean(0)

    def left_after(self, ball: Ball, points: Tensor) -> Tensor:
        """The next step's radius, once these points have been delivered."""
        if self.config.per == "step":
            return ball.radius
        return (ball.radius.square() - ball.distance(points).square()).clamp_min(0).sqrt()

    def force(self, probe: Responder, ball: Ball, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each row and target: a near point where the target leads, or else the centre; and where it does lead.

        Each step goes to where the margin would be zero if the victim were linear, as in DeepFool (arXiv:1511.04599).
        """
        points, forced = ball.center.clone(), torch.zeros_like(rows, dtype=torch.bool)
        active = torch.arange(len(rows), device=rows.device)
        for step in range(self.config.steps + 1):
            if not len(active):
                break
            point, own = points[active], ball.select(active)
            lead, gradient = self._slope(probe, own, point, rows[active], targets[active], first=step == 0)
            forced[active] = lead > 0
            rate = (own.step(gradient, torch.ones_like(lead)) * gradient).flatten(1).sum(1)
            wanted = point + own.step(gradient, -OVERSHOOT * lead / rate + LEAST_STEP * own.radius)
            go = (lead <= 0) & (own.distance(wanted) < HOPELESS * own.radius)
            active = active[go]
            points[active] = own.project(wanted)[go]
        return where(forced, points, ball.center), forced

    def push(self, probe: Responder, ball: Ball, rows: Tensor, targets: Tensor) -> Tensor:
        """Points on the ball's surface that favour the targets. No smaller change makes sure of a random victim."""
        total = torch.zeros_like(point := ball.center)
        for step in range(max(1, self.config.steps // 2)):  # the sum of the slopes met so far outweighs their noise
            total += self._slope(probe, ball, point, rows, targets, first=step == 0)[1]
            point = ball.project(ball.center + ball.step(total, ball.radius))
        return point

    def _slope(
        self, probe: Responder, ball: Ball, point: Tensor, rows: Tensor, targets: Tensor, *, first: bool
    ) -> tuple[Tensor, Tensor]:
        """The targets' lead, and its gradient in the directions that the valid range leaves open."""

        def leads(x: Tensor) -> Tensor:
            return -margin(self.scores(probe, x, rows), targets)

        if self.masked:
            near = replace(ball, center=point, radius=ESTIMATE_SHARE * ball.radius)
            lead, gradient = leads(point), differences(lambda x: leads(x)[..., None], near, self.context.rng)[:, 0]
            gradient = gradient.reshape(point.shape)
        else:
            lead, gradient = self.slopes.at(leads, point, self.context, first=first)
        if ball.valid_range:
            low, high = ball.valid_range
            gradient = gradient * torch.where(gradient > 0, point < high, point > low)
        return lead, gradient
