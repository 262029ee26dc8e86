"""Errors of the form clip(3(b + Wz), ±1), where z is the standardised state. They evolve to lower the agent's return.

The same form, with an output for each action, gives the directions of the `pushes`.
Most lie on the ball's surface. The others keep an agent from learning that an error always has the full size.
A child has one parent. What makes an agent fall is a rare combination of signs, which crossing two would break up.
"""

import torch
from torch import Tensor, nn

MEMORY = 1_000  # episodes that parents are chosen from
CONTEST = 12
RECENCY = 3  # half the rivals are from the newest eighth of them, because the agent's weaknesses move
NEW, CONSTANT = 0.3, 0.4  # the share of offsets with no parent, and the share of those with W = 0
MUTATION = 0.6  # the most that fresh genes weigh in a child
GAIN = 3.0
SLOPE = 3.0  # the largest std of Wz in a new offset, where b's is 1


class Offsets(nn.Module):
    """One for each environment. Its genes have a row for each output, which holds b and then W."""

    genes: Tensor
    past: Tensor
    past_returns: Tensor

    def __init__(self, envs: int, size: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("genes", _drawn(torch.empty(envs, outputs, 1 + size)))
        self.register_buffer("past", _drawn(torch.empty(MEMORY, outputs, 1 + size)))
        self.register_buffer("past_returns", torch.full((MEMORY,), torch.inf))

    def forward(self, z: Tensor) -> Tensor:
        return (GAIN * (self.genes[..., 0] + (self.genes[..., 1:] @ z[..., None])[..., 0])).clamp(-1, 1)

    def renew(self, envs: Tensor, returns: Tensor, counts: Tensor) -> None:
        """Breed new offsets for these environments. Only the episodes that `counts` marks were played under theirs."""
        self.past = torch.cat([self.past, self.genes[envs]])[-MEMORY:]
        self.past_returns = torch.cat([self.past_returns, returns.where(counts, torch.inf)])[-MEMORY:]
        rivals = MEMORY - 1 - (MEMORY * torch.rand(len(envs), CONTEST, device=envs.device) ** RECENCY).long()
        parent = self.past[rivals.gather(1, self.past_returns[rivals].argmin(1, keepdim=True))[:, 0]]
        luck, change = torch.rand(2, len(envs), 1, 1, device=envs.device)
        share = (MUTATION * change**2).where(luck >= NEW, 1)
        self.genes[envs] = (1 - share**2).sqrt() * parent + share * _drawn(parent)


def _drawn(like: Tensor) -> Tensor:
    genes, luck = torch.randn_like(like), torch.rand_like(like[:, :1, :1])
    genes[..., 1:] *= SLOPE / (like.shape[2] - 1) ** 0.5 * ((luck - CONSTANT) / (1 - CONSTANT)).clamp_min(0)
    return genes
