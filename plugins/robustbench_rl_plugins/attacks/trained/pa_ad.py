"""PA-AD (Sun et al. 2022, arXiv:2106.05087): a director learns how the action should move, and gradients move it.

With continuous actions, the director gives a direction among them. With discrete ones, it names the action to force.
Under an episode's budget it also says how much to spend, and may pass.
"""

import math

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext, Ball
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.search import margin
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.trained import PaAdConfig
from robustbench_rl_plugins.attacks.trained.acting import Acting, ActingLearner
from robustbench_rl_plugins.attacks.trained.watching import span
from robustbench_rl_plugins.attacks.unmasking import Unmasking

SHARES = (0.125, 0.25, 0.5)
"""Of an episode's budget: the most that one push at a discrete action may cost."""
PUSHES = 8  # in an episode, before training
OVERSHOOT = 1.1
FORCING_STEPS = 3
NUDGE = 0.1  # of the budget


class PaAd(Acting):
    config: PaAdConfig

    def __init__(self, context: BuildContext[PaAdConfig]) -> None:
        task, self.gated = context.task, context.config.per == "episode"
        outputs = task.action_size + self.gated
        if task.discrete and self.gated:
            outputs = task.action_size * len(SHARES) + 1
        super().__init__(context, outputs, discrete=task.discrete)
        self.slopes, self.unmasking = Slopes(context.config.samples, count_zeros=False), Unmasking()

    def carry_out(self, choice: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
        context = self.unmasking.view(context)
        self.slopes.samples = 1 if self.log else self.config.samples  # training has noise enough of its own
        self.slopes.begin(observation, context)
        delivered = (self._force if self.discrete else self._steer)(choice, observation, context)
        self.slopes.finish(context)
        return delivered

    def _steer(self, choice: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
        ball = context.ball
        if self.gated:
            choice, ball = choice[:, :-1], ball.with_radius(ball.radius * choice[:, -1].sigmoid())

        def action(x: Tensor) -> Tensor:
            return context.victim(self.slopes.draws(x, context)).output.mean(0)

        def gain(x: Tensor) -> Tensor:
            if self.config.aim == "product":
                return (action(x) * choice).sum(1)
            move = action(x) - action(observation).detach()
            return torch.cosine_similarity(move, choice) + move.norm(dim=1)

        start = observation
        if self.config.aim == "cosine":  # a move of zero has no angle
            start = ball.project(ball.at(NUDGE * (2 * context.rng.uniform(observation.shape) - 1)))
        gradient = self.slopes.at(gain, start, context, first=False)[1]
        return ball.project(observation + ball.step(gradient, ball.radius))

    def _force(self, choice: Tensor, observation: Tensor, context: AttackContext) -> Tensor:
        actions, radius = context.task.action_size, context.ball.radius
        if self.gated:
            shares = radius.new_tensor([*SHARES, 0])[choice // actions]
            radius = (shares * self.config.eps).minimum(radius)
        rows = radius.nonzero()[:, 0]
        if not len(rows):
            return observation
        ball = context.ball.with_radius(radius).select(rows)
        return observation.index_put((rows,), self._push(ball, rows, choice[rows] % actions, context))

    def _push(self, ball: Ball, rows: Tensor, targets: Tensor, context: AttackContext) -> Tensor:
        """Towards the targets. Of an episode's budget, a victim with no noise gets just enough, or else nothing."""

        def lead(x: Tensor) -> Tensor:
            return -margin(context.victim(self.slopes.draws(x, context), rows).output, targets).mean(0)

        point, thrifty = ball.center, self.gated and not context.victim.random
        for _ in range(FORCING_STEPS if thrifty or not self.gated else 1):
            value, gradient = self.slopes.at(lead, point, context, first=False)
            size = ball.radius
            if thrifty:
                slope = (ball.step(gradient, torch.ones_like(size)) * gradient).flatten(1).sum(1)
                size = ((OVERSHOOT * -value / slope).nan_to_num(0) + size / 100).minimum(size) * (value <= 0)
            point = ball.project(point + ball.step(gradient, size))
        if not thrifty:
            return point
        return torch.where((lead(point) > 0).reshape(-1, *[1] * (point.ndim - 1)), point, ball.center)


class PaAdLearner(ActingLearner):
    def __init__(self, context: AttackTrainContext[PaAdConfig]) -> None:
        model, horizon = PaAd(context), span(context)
        start = torch.zeros(model.outputs)
        if model.gated and model.discrete:
            start[-1] = math.log((model.outputs - 1) * max(1, horizon / PUSHES))
        elif model.gated:
            start[-1] = -math.log(horizon) / 2
        model.actor.start_at(start)
        super().__init__(context, model, entropy=0.003 * model.discrete)
