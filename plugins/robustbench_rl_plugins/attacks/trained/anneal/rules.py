"""Linear rules of the standardised state. A rule has a row for each output, which holds a constant and then weights."""

import torch
from torch import Tensor

MUTATION = 0.6  # the most that a new rule weighs in a child


def random_rules(like: Tensor) -> Tensor:
    """Some are nearly constant, and some follow the state closely."""
    rules = torch.randn(like.shape, device=like.device)
    rules[..., 1:] *= torch.rand_like(rules[:, :1, :1])
    return rules


def mutated(rules: Tensor) -> Tensor:
    """A child has one parent. What makes a victim fall is a rare set of signs, which crossing two would break up."""
    share = MUTATION * torch.rand_like(rules[:, :1, :1]).square()
    return (1 - share.square()).sqrt() * rules + share * random_rules(rules)
