"""Random searches, as in section 5.1 of the DMBP paper. Each candidate goes through the whole victim."""

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks import MinQConfig, SearchConfig


def best_of(candidates: Tensor, gains: Tensor) -> Tensor:
    """Each episode's own best, from candidates and gains that both lead with (candidates, batch)."""
    return candidates[gains.argmax(0), torch.arange(candidates.shape[1], device=candidates.device)]


def margin(scores: Tensor, action: Tensor) -> Tensor:
    """How far the best other discrete action's score is above that of `action`."""
    index = action.expand(scores.shape[:-1])[..., None]
    return scores.scatter(-1, index, -torch.inf).amax(-1) - scores.gather(-1, index)[..., 0]


class Mad(Attack):
    """The farthest action from the victim's action at the true observation. If discrete: by the margin."""

    def __init__(self, context: BuildContext[SearchConfig]) -> None:
        self.count = context.config.candidates

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        candidates = context.ball.sample(context.rng, self.count)
        response = context.victim(torch.cat([observation[None], candidates]))
        clean, outputs = response.action[0], response.output[1:]
        gains = margin(outputs, clean) if context.task.discrete else (outputs - clean).square().sum(-1)
        return best_of(candidates, gains)


class MinQ(Attack):
    """DMBP's minᵢ Qᵢ(s̃, π(s̃)), where s̃ is what the filters pass on; or RORL's meanᵢ Qᵢ(s, π(s̃)), s included."""

    def __init__(self, context: BuildContext[MinQConfig]) -> None:
        self.config = context.config

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        victim, candidates = context.victim, context.ball.sample(context.rng, self.config.candidates)
        if self.config.state == "true":
            candidates = torch.cat([observation[None], candidates])
            return best_of(candidates, -victim.q(context.true_input, victim(candidates).action).mean(-1))
        response = victim(candidates)
        return best_of(candidates, -victim.q(response.policy_input, response.action).amin(-1))
