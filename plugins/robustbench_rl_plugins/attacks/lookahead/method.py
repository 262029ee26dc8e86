"""Finding out whether chance has a part in an episode, and searching in the way that suits."""

from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.lookahead import LookaheadConfig
from robustbench_rl_plugins.attacks.lookahead.beam import Beam
from robustbench_rl_plugins.attacks.lookahead.forcing import Forcer
from robustbench_rl_plugins.attacks.lookahead.trials import Trials
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.unmasking import DIRECTIONS, Unmasking

TEST_COPIES, TEST_STEPS = 4, 30


class Lookahead(Attack):
    """It plans whole episodes with `Beam` for as long as they can be foreseen, and otherwise turns to `Trials`."""

    def __init__(self, context: BuildContext[LookaheadConfig]) -> None:
        self.config = context.config
        self.slopes, self.unmasking = Slopes(self.config.samples), Unmasking()

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        if self.config.eps == 0:
            return observation
        self.slopes.begin(observation, context)
        if observation[0].numel() <= DIRECTIONS:  # in a larger frame, estimates are too rough to find the least flip
            self.unmasking.view(replace(context, rng=context.episode_rng))
        memory, forcer = context.memory, Forcer(self.config, self.slopes, context, self.unmasking.masked)
        if not memory:
            foreseen = _copies_agree(context)
        else:
            foreseen = "expected" in memory and torch.equal(memory.pop("expected"), observation)
        if foreseen and not context.victim.random:
            delivered = Beam(forcer).perturb(observation)
            memory["expected"] = _next_frames(delivered, context)
        else:
            delivered = Trials(forcer).perturb(observation)
        self.slopes.finish(context)
        return delivered


def _copies_agree(context: AttackContext) -> bool:
    """Whether copies of one episode stay alike under actions that keep changing, which would show sticky ones."""
    first = context.rows.new_zeros(TEST_COPIES)
    fork = context.fork(first)
    for step in range(TEST_STEPS):
        reward, ended = fork.advance(action=first + step % context.task.action_size)
        if not all((each == each[:1]).all() for each in (reward, ended, fork.observation)):
            return False
        if ended.all():
            break
    return True


def _next_frames(delivered: Tensor, context: AttackContext) -> Tensor:
    """What a copy sees next, or NaN where it ends."""
    fork = context.fork(torch.arange(len(delivered), device=delivered.device))
    ended = fork.advance(delivered)[1]
    return torch.full_like(delivered, torch.nan).index_put((~ended,), fork.observation)
