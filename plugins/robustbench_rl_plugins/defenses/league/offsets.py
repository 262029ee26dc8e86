"""Errors of the form sign(b + Wz), where z is the standardised state. They evolve to lower the agent's return."""

import torch
from torch import Tensor, nn

MEMORY = 150  # episodes that parents are chosen from
CONTEST = 4
NEW, CONSTANT = 0.15, 0.15
MUTATION, FLIP = 0.25, 0.05
SLOPE = 1.5  # the std of Wz in a new offset, where b's is 1


class Offsets(nn.Module):
    """One for each environment. Its genes have a row for each dimension, which holds b and then W."""

    spread: Tensor
    genes: Tensor
    past: Tensor
    past_returns: Tensor

    def __init__(self, envs: int, size: int) -> None:
        super().__init__()
        self.register_buffer("spread", torch.tensor([1.0, *[SLOPE / size**0.5] * size]), persistent=False)
        self.register_buffer("genes", torch.randn(envs, size, 1 + size) * self.spread)
        self.register_buffer("past", torch.randn(MEMORY, size, 1 + size) * self.spread)
        self.register_buffer("past_returns", torch.full((MEMORY,), torch.inf))

    def forward(self, z: Tensor) -> Tensor:
        return (self.genes[..., 0] + (self.genes[..., 1:] @ z[..., None])[..., 0]).sign()

    def renew(self, envs: Tensor, returns: Tensor, counts: Tensor) -> None:
        """Breed new offsets for these environments. Only the episodes that `counts` marks were played under theirs."""
        self.past = torch.cat([self.past, self.genes[envs]])[-MEMORY:]
        self.past_returns = torch.cat([self.past_returns, returns.where(counts, torch.inf)])[-MEMORY:]
        rivals = torch.randint(MEMORY, (2, len(envs), CONTEST), device=envs.device)
        mother, father = self.past[rivals.gather(2, self.past_returns[rivals].argmin(2, keepdim=True))[..., 0]]
        crossed, flipped = torch.rand(2, *mother.shape[:2], 1, device=envs.device)
        child = mother.where(crossed < 0.5, father) * (flipped - FLIP).sign()
        fresh, luck = torch.randn_like(child) * self.spread, torch.rand(len(envs), 1, 1, device=envs.device)
        child = fresh.where(luck < NEW, (1 - MUTATION**2) ** 0.5 * child + MUTATION * fresh)
        child[..., 1:] *= luck < 1 - CONSTANT
        self.genes[envs] = child
