"""Gradient attacks through the whole victim: filters, frame stack and policy.

"The clean action" is the policy's own at the true state, before any filter. So the attack builds on
whatever error it has already put into a filter's estimate.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Ball
from robustbench_rl.plugin import BuildContext, Unsupported
from robustbench_rl_plugins.attacks import GradientConfig
from robustbench_rl_plugins.attacks.ascent import Ascent, AutoAscent
from robustbench_rl_plugins.attacks.noise import allowance
from robustbench_rl_plugins.attacks.search import margin

Gain = Callable[[Tensor], Tensor]
"""From a batch of observations to what the attacker gains by each."""

STRIDE = 0.01


class Pgd(Attack):
    """Steps of 2.5·ε / steps from a random start, delivering the best point seen.

    With discrete actions and a budget for the episode, it pays only for flipping the action: see `flip`.
    """

    climb = Ascent

    def __init__(self, context: BuildContext[GradientConfig]) -> None:
        self.config = context.config
        self.gradients = self.zero_gradients = 0
        self.faults: list[Tensor] = []  # for each gradient of this step: how many rows were zero, and not finite

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        if context.step < 2:  # so that `random` is known; a filter may be random only once it has a history
            context.victim(observation)
        if context.victim.random and self.config.samples == 1:
            context.flag("random-victim-not-averaged")
        if context.task.discrete and self.config.per == "episode":
            delivered = self.lean(observation, context) if self.config.lean else self.flip(observation, context)
        else:
            delivered = self.maximise(self.objective(context), allowance(self.config, context), context)
        self.raise_flags(context)
        return delivered

    def raise_flags(self, context: AttackContext) -> None:
        """Once a step, because reading the counts makes a GPU wait."""
        if self.faults:
            zero, not_finite = torch.stack(self.faults).sum(0).cpu().tolist()
            self.zero_gradients, self.faults = self.zero_gradients + zero, []
            if not_finite:
                context.flag("non-finite-gradients")
            if 2 * self.zero_gradients > self.gradients:
                context.flag("zero-gradients")

    def maximise(self, gain: Gain, ball: Ball, context: AttackContext) -> Tensor:
        ascent = self.start(ball, context)
        for step in range(self.config.steps):
            ascent.advance(*self.slope(gain, ascent.point, context, first=step == 0))
        ascent.observe(gain(ascent.point))
        return ascent.best

    def start(self, ball: Ball, context: AttackContext) -> Ascent:
        return Ascent(ball, ball.sample(context.rng)[0], 2.5 * ball.radius / self.config.steps, self.config.steps)

    def small_step(self, left: Tensor) -> Tensor:
        """The step of CAMP's version, under an episode's budget."""
        return torch.full_like(left, STRIDE)

    def discrete_gain(self, scores: Tensor, clean: Tensor) -> Tensor:
        """Unlike cross-entropy, the margin does not saturate when Q gaps are wide."""
        return margin(scores, clean)

    def draws(self, x: Tensor, context: AttackContext) -> Tensor:
        """Copies of a batch: one, or one for each draw of a random victim's noise."""
        return x.expand(self.config.samples if context.victim.random else 1, *x.shape)

    def values(self, context: AttackContext) -> Tensor:
        """Each discrete action's worth at the true state: by the critics, or else by the policy's own scores."""
        true = context.true_input
        if self.config.objective == "action":
            return context.victim.undefended(true).output
        actions = torch.arange(context.task.action_size, device=true.device)[:, None].expand(-1, len(true))
        return context.victim.q(true, actions).mean(-1).T

    def objective(self, context: AttackContext) -> Gain:
        victim, true, by_action = context.victim, context.true_input, self.config.objective == "action"

        def outputs(x: Tensor) -> Tensor:
            return victim(self.draws(x, context)).output

        if context.task.discrete:
            values = self.values(context)
            if by_action:
                return lambda x: self.discrete_gain(outputs(x), values.argmax(-1)).mean(0)
            return lambda x: -margin(outputs(x), values.argmin(-1)).mean(0)
        if by_action:
            clean = victim.undefended(self.draws(true, context)).output.mean(0)
            return lambda x: (outputs(x) - clean).square().sum(-1).mean(0)
        return lambda x: -victim.q(true, outputs(x)).mean((0, -1))

    def slope(self, gain: Gain, point: Tensor, context: AttackContext, *, first: bool) -> tuple[Tensor, Tensor]:
        """The gain and its gradient. A gradient that is missing or useless never passes in silence."""
        point = point.detach().requires_grad_()
        try:
            value = gain(point)
        except RuntimeError as error:
            gain(point.detach())  # if this raises too, the fault is not about gradients
            raise Unsupported(f"the victim has no gradient ({str(error)[:80]}); mad searches without one") from None
        gradient = torch.autograd.grad(value.sum(), point, allow_unused=True)[0] if value.requires_grad else None
        if gradient is None:
            raise Unsupported("the victim has no gradient; mad searches without one")
        counted = first and self.config.eps > 0  # a saturated policy has a flat spot now and then, so count them
        self.gradients += counted * len(gradient)
        self.faults.append(
            torch.stack([(gradient.flatten(1) == 0).all(1).sum() * counted, (~gradient.isfinite()).sum()])
        )
        return value.detach(), gradient.nan_to_num(0, 0, 0)

    def lean(self, observation: Tensor, context: AttackContext) -> Tensor:
        """Spend evenly over `lean` steps, always towards the action that was worst at the first.

        Single flips are soon corrected, and lost in a smoothed victim's noise. A steady bias is neither.
        """
        memory = context.memory
        if not memory:
            memory["target"] = self.values(context).argmin(1)
        left = min(self.config.lean, context.task.horizon) - context.step
        if left <= 0:
            return observation

        def gain(x: Tensor) -> Tensor:
            return -margin(context.victim(self.draws(x, context)).output, memory["target"]).mean(0)

        return self.maximise(gain, context.ball.with_radius(context.ball.radius / left**0.5), context)

    def flip(self, observation: Tensor, context: AttackContext) -> Tensor:
        """CAMP's attack: of the worse actions that the budget can reach, force the worst. Otherwise pay nothing.

        A gap counts against the episode's own mean gap so far, so the threshold does not depend on the scale of Q.
        """
        values, memory = self.values(context), context.memory
        gaps = values.amax(1, keepdim=True) - values
        widest = gaps.nan_to_num(posinf=0).amax(1)
        memory["gaps"] = memory.get("gaps", 0) + torch.stack([widest, torch.ones_like(widest)], 1)
        usual = memory["gaps"][:, :1] / memory["gaps"][:, 1:]
        wide = (gaps > 0) & (gaps >= self.config.threshold * usual * (1 - 1e-6))
        worth = wide & (context.ball.radius[:, None] > 0)
        if not self.gradients:  # whatever the threshold, a victim that hides its gradients must be found out
            self.slope(self.objective(context), observation, context, first=True)
        if self.config.prune and worth.any():
            open_rows = worth.any(1).nonzero()[:, 0]
            worth[open_rows] &= self.linear_costs(open_rows, context) <= self.config.prune
        rows, targets = worth.nonzero().T
        points, flipped = self.force(rows, targets, context)
        harm = torch.full_like(gaps, -1).index_put((rows[flipped], targets[flipped]), gaps[rows, targets][flipped])
        chosen = flipped & (harm.argmax(1)[rows] == targets)
        return observation.index_put((rows[chosen],), points[chosen])

    def linear_costs(self, rows: Tensor, context: AttackContext) -> Tensor:
        """For these episodes and each action: how many times the budget it would take to force, were the victim linear.

        One draw gives the slopes for all actions, which costs far less than a search for each. A zero slope says
        nothing, so that action counts as free: it is searched for, and flagged there.
        """
        ball = context.ball.select(rows)
        point = ball.center.detach().requires_grad_()
        scores = context.victim(self.draws(ball.center, context), rows).output.mean(0)
        leads = context.victim(point, rows).output
        leads = leads.gather(1, scores.argmax(1, keepdim=True)) - leads
        low, high = ball.valid_range or (-torch.inf, torch.inf)
        can_fall, can_rise = (ball.center > low) * ball.scale, (ball.center < high) * ball.scale
        slopes = []
        for lead in leads.T:
            (gradient,) = torch.autograd.grad(lead.sum(), point, retain_graph=True)
            free = gradient.clamp_min(0) * can_fall + gradient.clamp_max(0) * can_rise
            slopes.append(free.flatten(1).norm(dim=1))
        closable = ball.radius[:, None] * torch.stack(slopes, 1)
        return ((scores.amax(1, keepdim=True) - scores) / closable).nan_to_num(0, 0)

    def force(self, rows: Tensor, targets: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        """For each pair of episode and target: a point, and whether most draws of the victim take the target there."""
        ball, adaptive = context.ball.select(rows), self.config.stride == "adaptive"
        small = self.small_step(ball.radius)
        limits = torch.full_like(small, self.config.steps) if adaptive else (2 * ball.radius / small).floor()
        steps = int(limits.max()) if len(rows) else -1
        ascent = self.climb(ball, ball.center, small, self.config.steps if adaptive else 200)
        points, flipped = ball.center, torch.zeros_like(rows, dtype=torch.bool)
        misses = torch.zeros_like(rows)
        for step in range(steps + 1):
            # An adaptive search gives up once it has failed twice at the edge of its budget.
            active = (~flipped & (step <= limits) & (misses < 2)).nonzero()[:, 0]
            if len(active) == 0:
                break

            def gain(x: Tensor, active: Tensor = active) -> Tensor:
                response = context.victim(self.draws(x, context), rows[active])
                flipped[active] = (response.action == targets[active]).float().mean(0) > 0.5
                return -margin(response.output, targets[active]).mean(0)

            value, gradient = torch.zeros_like(small), torch.zeros_like(points)
            value[active], gradient[active] = self.slope(gain, ascent.point[active], context, first=step == 0)
            points = points.index_put((active,), ascent.point[active])
            if adaptive:
                misses += ball.distance(ascent.point) >= 0.999 * ball.radius
                # Where the margin would reach zero if it were linear. The attacker pays for overshooting it.
                reach = -value / (ball.step(gradient, torch.ones_like(small)) * gradient).flatten(1).sum(1)
                ascent.size = reach.nan_to_num(0).clamp(small / 10, None).add(small / 10).minimum(ball.radius)
            ascent.advance(value, gradient)
        return points, flipped


class Apgd(Pgd):
    """AutoPGD's steps, from the ball's surface with a first step of 2ε."""

    climb = AutoAscent

    def start(self, ball: Ball, context: AttackContext) -> Ascent:
        return AutoAscent(ball, ball.sample(context.rng, surface=True)[0], 2 * ball.radius, self.config.steps)

    def small_step(self, left: Tensor) -> Tensor:
        return STRIDE * left

    def discrete_gain(self, scores: Tensor, clean: Tensor) -> Tensor:
        """The scale-free DLR loss, which needs three actions."""
        if scores.shape[-1] < 3:
            return margin(scores, clean)
        top = scores.topk(3).values
        return margin(scores, clean) / (top[..., 0] - top[..., 2] + 1e-12)
