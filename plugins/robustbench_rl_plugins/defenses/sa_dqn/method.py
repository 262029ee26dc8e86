"""SA-DQN (Zhang et al. 2020, arXiv:2003.08938).

DQN's loss gains κ·max(M, −c), where c is the margin, and M is an interval bound on the most by which another action's
Q can exceed the best one's within the ball.
"""

import torch
from torch import Tensor

from robustbench_rl.kit import Lesson
from robustbench_rl_plugins.defenses.ramp import RampCoach


class SaDqn(RampCoach):
    def penalty(self, lesson: Lesson) -> Tensor:
        best = lesson.output.argmax(1)
        leads = lesson.bounds(self.grown(lesson), best)[1].scatter(1, best[:, None], -torch.inf)
        return self.config.kappa * leads.amax(1).clamp_min(-self.config.margin).mean()
