"""SA-PPO (Zhang et al. 2020, arXiv:2003.08938).

PPO's loss gains κ times the largest Σⱼ((μⱼ(s̃) − μⱼ(s))/σⱼ)² for any s̃ in the ball around s. That is twice the KL
divergence between the two distributions of actions, which is also the penalty where actions are discrete.
"""

from torch import Tensor

from robustbench_rl.kit import Lesson
from robustbench_rl_plugins.defenses.ramp import RampCoach, bounded_divergence, searched_divergence


class SaPpo(RampCoach):
    def penalty(self, lesson: Lesson) -> Tensor | float:
        config = self.config
        if not config.kappa:
            return 0.0
        if config.solver == "bounds":
            return config.kappa * bounded_divergence(lesson, self.grown(lesson)).mean()
        return config.kappa * searched_divergence(lesson, self.grown(lesson), config.pgd_steps).mean()
