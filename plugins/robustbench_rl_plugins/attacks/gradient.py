"""`pgd` and `apgd`: gradient attacks through the whole victim, which is its filters, frame stack and policy."""

from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks import GradientConfig
from robustbench_rl_plugins.attacks.ascent import Ascent, AutoAscent
from robustbench_rl_plugins.attacks.climber import Climber
from robustbench_rl_plugins.attacks.each_step import EachStep
from robustbench_rl_plugins.attacks.flip import Flip
from robustbench_rl_plugins.attacks.lean import Lean
from robustbench_rl_plugins.attacks.search import margin
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.unmasking import Unmasking


class Pgd(Attack):
    """Projected gradient steps. The task and the keys choose one of three strategies for spending the budget."""

    ascent = Ascent

    def __init__(self, context: BuildContext[GradientConfig]) -> None:
        config = context.config
        self.slopes = Slopes(config.samples, count_zeros=config.eps > 0)
        self.unmasking = Unmasking() if config.unmask else None
        climber = Climber(config, self.slopes, self.ascent, self.discrete_gain)
        if context.task.discrete and config.per == "episode":
            self.strategy: EachStep | Lean | Flip = Lean(climber) if config.lean else Flip(climber)
        else:
            self.strategy = EachStep(climber)

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        context = self.unmasking.view(context) if self.unmasking else context
        self.slopes.begin(observation, context)
        delivered = self.strategy.perturb(observation, context)
        self.slopes.finish(context)
        return delivered

    @staticmethod
    def discrete_gain(scores: Tensor, clean: Tensor) -> Tensor:
        """Unlike cross-entropy, the margin does not saturate when Q gaps are wide."""
        return margin(scores, clean)


class Apgd(Pgd):
    """The same strategies, with AutoPGD's steps and loss."""

    ascent = AutoAscent

    @staticmethod
    def discrete_gain(scores: Tensor, clean: Tensor) -> Tensor:
        """The scale-free DLR loss, which needs three actions."""
        if scores.shape[-1] < 3:
            return margin(scores, clean)
        top = scores.topk(3).values
        spread = top[..., 0] - top[..., 2] + 1e-12
        return margin(scores, clean) / spread.where(spread.isfinite(), 1)  # all but two may be ruled out
