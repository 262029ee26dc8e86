"""DAPG's Adroit policies (Rajeswaran et al. 2018; github.com/aravindr93/hand_dapg, Apache-2.0), for `collect`.

Set DAPG_POLICIES to a folder with dapg-door.safetensors and dapg-hammer.safetensors. Each holds a policy's three
layers (layers.N.weight, layers.N.bias), obs_mean, obs_std, action_scale and action_shift.
"""

import os
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from robustbench_rl.kit import Policy, StepContext

EXPLORATION = 0.1
"""The std of the noise on each action while a dataset is collected."""


class Dapg(Policy):
    def __init__(self, name: str) -> None:
        super().__init__()
        for key, value in load_file(Path(os.environ["DAPG_POLICIES"], f"dapg-{name}.safetensors")).items():
            self.register_buffer(key.replace(".", "_"), value.float())

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        x = (observation - self.obs_mean) / self.obs_std
        for i in range(3):
            weight, bias = self.get_buffer(f"layers_{i}_weight"), self.get_buffer(f"layers_{i}_bias")
            x = torch.addmm(bias, x.tanh() if i else x, weight.T)
        action = x * self.action_scale + self.action_shift
        if context.explore:
            action = action + EXPLORATION * context.rng.normal(action.shape)
        return action.clamp(-1, 1)


def door(*spaces: object) -> Dapg:
    return Dapg("door")


def hammer(*spaces: object) -> Dapg:
    return Dapg("hammer")
