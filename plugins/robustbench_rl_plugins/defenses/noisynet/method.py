"""NoisyNet (Fortunato et al. 2018, arXiv:1706.10295), trained on noisy frames.

Each weight is μ + σ·f(εᵢ)·f(εⱼ), with f(x) = sign(x)·√|x| and fresh noise at every pass. That noise explores, in
place of ε-greedy. At test time the weights are μ.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import TrainContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.dqn.method import Dqn
from robustbench_rl_plugins.agents.dqn.network import QNetwork
from robustbench_rl_plugins.defenses.noisynet import NoisyNetConfig


class NoisyLinear(nn.Linear):
    def __init__(self, sigma0: float, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma0 / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma0 / inputs**0.5))

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        noise = torch.randn(sum(self.weight.shape), device=input.device)
        rows, columns = (noise.sign() * noise.abs().sqrt()).split(list(self.weight.shape))
        weight = self.weight.addcmul(self.weight_sigma, rows.outer(columns))
        return F.linear(input, weight, self.bias.addcmul(self.bias_sigma, rows))


def build(context: BuildContext[NoisyNetConfig]) -> QNetwork:
    return QNetwork(context.task, context.agent_config, partial(NoisyLinear, context.config.sigma0))


class NoisyNet(Dqn):
    def __init__(self, context: TrainContext[NoisyNetConfig]) -> None:
        super().__init__(context, build(context))

    def epsilon(self, step: int) -> float:
        """Statistics of the input are taken from the warm-up, and until then the network all but ignores it."""
        return float(step == 0 and self.config.standardize)
