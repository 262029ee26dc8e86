"""Random searches, as in section 5.1 of the DMBP paper. Each candidate goes through the whole victim."""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, by_part
from robustbench_rl.plugin import BuildContext, Task
from robustbench_rl_plugins.attacks import MinQConfig, SearchConfig

CHUNK_NUMBERS = 2**25  # 128 MB in one tensor
CHANGED = 0.01
LAYER_WIDTH = 256  # a small observation takes far less memory than the layers that it goes through


def chunks(count: int, context: AttackContext, first: Tensor | None = None) -> Iterator[Tensor]:
    """`count` random candidates, after `first` if it is given, in parts that are small enough to probe at once.

    The parts are sized by the whole shard, so that no episode's draws depend on which others are running. They come in
    multiples of 16, at which torch's CPU generator gives the same noise as in one draw.
    """
    numbers = context.task.shard_size * max(math.prod(context.task.input_shape), LAYER_WIDTH)
    size = max(CHUNK_NUMBERS // numbers // 16, 2) * 16
    if first is not None:
        yield torch.cat([first[None], context.ball.sample(context.rng, min(count, size - 1))])
    for start in range(0 if first is None else size - 1, count, size):
        yield context.ball.sample(context.rng, min(size, count - start))


def best_of(scored: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Each episode's own best, from chunks of candidates and their gains, which both lead with (candidates, batch)."""
    kept: list[Tensor] = []
    for candidates, gains in scored:
        if kept:
            candidates, gains = torch.cat([kept[0], candidates]), torch.cat([kept[1], gains])
        best = gains.argmax(0, keepdim=True), torch.arange(gains.shape[1], device=gains.device)
        kept = [candidates[best], gains[best]]
    return kept[0][0]


def margin(scores: Tensor, action: Tensor) -> Tensor:
    """How far the best other discrete action's score is above that of `action`."""
    index = action.expand(scores.shape[:-1])[..., None]
    return scores.scatter(-1, index, -torch.inf).amax(-1) - scores.gather(-1, index)[..., 0]


def overall(gain: Callable[[Tensor, Tensor], Tensor], scores: Tensor, action: Tensor, task: Task) -> Tensor:
    """A margin, summed over the parts of an action. A part that has already changed adds little more."""
    if task.discrete:
        return gain(scores, action)
    gains = gain(by_part(scores, task), action).nan_to_num(0, 0, 0)  # a part may have no other option
    return gains.minimum(CHANGED * gains).sum(-1)


def worst(values: Tensor) -> Tensor:
    """The lowest of the discrete actions that are not ruled out."""
    return values.masked_fill(values.isneginf(), torch.inf).argmin(-1)


class Mad(Attack):
    """The farthest action from the victim's action at the true observation. If discrete: by the margin."""

    def __init__(self, context: BuildContext[SearchConfig]) -> None:
        self.count = context.config.candidates

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        return best_of(self.scored(observation, context))

    def scored(self, observation: Tensor, context: AttackContext) -> Iterator[tuple[Tensor, Tensor]]:
        clean = None
        for candidates in chunks(self.count, context, observation):
            response = context.victim(candidates)
            outputs = response.output
            if clean is None:
                clean, candidates, outputs = response.action[0], candidates[1:], outputs[1:]
            if context.task.choices:
                yield candidates, overall(margin, outputs, clean, context.task)
            else:
                yield candidates, (outputs - clean).square().sum(-1)


class MinQ(Attack):
    """DMBP's minᵢ Qᵢ(s̃, π(s̃)), where s̃ is what the filters pass on; or RORL's meanᵢ Qᵢ(s, π(s̃)), s included."""

    def __init__(self, context: BuildContext[MinQConfig]) -> None:
        self.config = context.config

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        tried = chunks(self.config.candidates, context, observation if self.config.state == "true" else None)
        return best_of((candidates, -self.value(candidates, context)) for candidates in tried)

    def value(self, candidates: Tensor, context: AttackContext) -> Tensor:
        response = context.victim(candidates)
        if self.config.state == "true":
            return context.victim.q(context.true_input, response.action).mean(-1)
        return context.victim.q(response.policy_input, response.action).amin(-1)
