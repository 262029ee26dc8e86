"""The usual strategy of a gradient attack: do the most harm at every step."""

from dataclasses import dataclass

from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl_plugins.attacks.climber import Climber
from robustbench_rl_plugins.attacks.noise import allowance


@dataclass
class EachStep(Attack):
    """Deliver the best point seen within this step's share of the budget."""

    climber: Climber

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        climber = self.climber
        return climber.maximise(climber.objective(context), allowance(climber.config, context), context)
