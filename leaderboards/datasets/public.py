"""Other people's policies, as factories for the agent `python`.

Set PUBLIC_POLICIES to a folder that holds them as safetensors, under the names below. Each file has a network's three
layers (layers.N.weight, layers.N.bias), and any of obs_mean, obs_std, obs_clip, action_scale and action_shift.

- dapg-*: Rajeswaran et al. 2018. dapg/policies/ of github.com/aravindr93/hand_dapg, Apache-2.0.
- microwave-*: students_kitchen/simple/ of github.com/cybernetic-m/DAgger4Robotics, MIT. It only opens the microwave.
- wocar-hopper: Liang et al. 2022. WocaR-PPO/src/release_models/ of github.com/umd-huang-lab/WocaR-RL, MIT.
"""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from robustbench_rl.kit import Policy, StepContext

EXPLORATION = 0.1
"""The std of the noise on each action while a dataset is collected."""
NEUTRAL = {"obs_mean": 0.0, "obs_std": 1.0, "obs_clip": math.inf, "action_scale": 1.0, "action_shift": 0.0}


class Public(Policy):
    def __init__(
        self, name: str, activation: Callable[[Tensor], Tensor] = torch.tanh, reads: Sequence[int] | slice = slice(None)
    ) -> None:
        super().__init__()
        self.activation, self.reads = activation, reads
        saved = load_file(Path(os.environ["PUBLIC_POLICIES"], f"{name}.safetensors"))
        for key, value in (NEUTRAL | saved).items():
            self.register_buffer(key.replace(".", "_"), torch.as_tensor(value).float())

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        x = ((observation[:, self.reads] - self.obs_mean) / self.obs_std).clamp(-self.obs_clip, self.obs_clip)
        for i in range(3):
            weight, bias = self.get_buffer(f"layers_{i}_weight"), self.get_buffer(f"layers_{i}_bias")
            x = torch.addmm(bias, self.activation(x) if i else x, weight.T)
        action = x * self.action_scale + self.action_shift
        if context.explore:
            action = action + EXPLORATION * context.rng.normal(action.shape)
        return action.clamp(-1, 1)


def door(*spaces: object) -> Public:
    return Public("dapg-door")


def hammer(*spaces: object) -> Public:
    return Public("dapg-hammer")


def pen(*spaces: object) -> Public:
    return Public("dapg-pen")


def relocate(*spaces: object) -> Public:
    return Public("dapg-relocate")


def microwave(*spaces: object) -> Public:
    """It reads the arm, and the angle and speed of the microwave's door."""
    return Public("microwave-student-simple-bs128", torch.relu, [*range(18), 31, 52])


def wocar(*spaces: object) -> Public:
    return Public("wocar-hopper")
