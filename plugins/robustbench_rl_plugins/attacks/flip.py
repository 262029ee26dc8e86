"""A strategy for discrete actions and an episode's budget: pay only to change the action."""

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl_plugins.attacks.climber import Climber
from robustbench_rl_plugins.attacks.search import margin


class Flip(Attack):
    """CAMP's attack: of the worse actions that the budget can reach, force the worst. Otherwise pay nothing.

    A gap counts against the episode's own mean gap so far, so the threshold does not depend on the scale of Q.
    """

    def __init__(self, climber: Climber) -> None:
        self.climber, self.config, self.slopes = climber, climber.config, climber.slopes

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        values, memory = self.climber.values(context), context.memory
        gaps = values.amax(1, keepdim=True) - values
        widest = gaps.nan_to_num(posinf=0).amax(1)
        memory["gaps"] = memory.get("gaps", 0) + torch.stack([widest, torch.ones_like(widest)], 1)
        usual = memory["gaps"][:, :1] / memory["gaps"][:, 1:]
        wide = (gaps > 0) & gaps.isfinite() & (gaps >= self.config.threshold * usual * (1 - 1e-6))
        worth = wide & (context.ball.radius[:, None] > 0)
        if not self.slopes.counted:  # whatever the threshold, a victim that hides its gradients must be found out
            self.slopes.at(self.climber.objective(context), observation, context, first=True)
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
        scores = context.victim(self.slopes.draws(ball.center, context), rows).output.mean(0)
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
        small = self.climber.ascent.small_step(ball.radius)
        limits = torch.full_like(small, self.config.steps) if adaptive else (2 * ball.radius / small).floor()
        steps = int(limits.max()) if len(rows) else -1
        ascent = self.climber.ascent(ball, ball.center, small, self.config.steps if adaptive else 200)
        points, flipped = ball.center, torch.zeros_like(rows, dtype=torch.bool)
        misses = torch.zeros_like(rows)
        for step in range(steps + 1):
            # An adaptive search gives up once it has failed twice at the edge of its budget.
            active = (~flipped & (step <= limits) & (misses < 2)).nonzero()[:, 0]
            if len(active) == 0:
                break

            def gain(x: Tensor, active: Tensor = active) -> Tensor:
                response = context.victim(self.slopes.draws(x, context), rows[active])
                flipped[active] = (response.action == targets[active]).float().mean(0) > 0.5
                return -margin(response.output, targets[active]).mean(0)

            value, gradient = torch.zeros_like(small), torch.zeros_like(points)
            value[active], gradient[active] = self.slopes.at(gain, ascent.point[active], context, first=step == 0)
            points = points.index_put((active,), ascent.point[active])
            if adaptive:
                misses += ball.distance(ascent.point) >= 0.999 * ball.radius
                # Where the margin would reach zero if it were linear. The attacker pays for overshooting it.
                reach = -value / (ball.step(gradient, torch.ones_like(small)) * gradient).flatten(1).sum(1)
                ascent.size = reach.nan_to_num(0).clamp(small / 10, None).add(small / 10).minimum(ball.radius)
            ascent.advance(value, gradient)
        return points, flipped
