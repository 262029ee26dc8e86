"""A strategy for discrete actions and an episode's budget: a steady bias towards one action."""

from dataclasses import dataclass

from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl_plugins.attacks.climber import Climber
from robustbench_rl_plugins.attacks.search import margin, worst


@dataclass
class Lean(Attack):
    """Spend evenly over `lean` steps, always towards the action that was worst at the first.

    Single flips are soon corrected, and lost in a smoothed victim's noise. A steady bias is neither.
    """

    climber: Climber

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        climber, memory = self.climber, context.memory
        if not memory:
            memory["target"] = worst(climber.values(context))
        left = min(climber.config.lean, context.task.horizon) - context.step
        if left <= 0:
            return observation

        def gain(x: Tensor) -> Tensor:
            return -margin(context.victim(climber.slopes.draws(x, context)).output, memory["target"]).mean(0)

        return climber.maximise(gain, context.ball.with_radius(context.ball.radius / left**0.5), context)
