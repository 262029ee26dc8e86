"""A victim and a threat, and what an attack on it is held to."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit import Attack
from robustbench_rl.plugin import Threat
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.victim import Victim


@dataclass(frozen=True, kw_only=True)
class Setting:
    victim: Victim
    threat: Threat
    protocol: str
    device: torch.device
    dataset_std: Any = None
    """Needed where the threat's units are `std`."""

    @property
    def scale(self) -> Tensor | None:
        """The size of one of the threat's units in each dimension, unless they are raw."""
        units, scale = self.threat.units, self.dataset_std if self.threat.units == "std" else None
        if units == "policy-std" and (scale := getattr(self.victim.policy, "obs_std", None)) is None:
            raise Unsupported("units=policy-std needs the policy's obs_std, and this agent has none")
        if scale is None:
            return None
        sizes = torch.as_tensor(scale).float()
        if sizes.shape != self.victim.task.observation_space.shape or not (sizes.isfinite() & (sizes >= 0)).all():
            raise ComponentError(f"units={units} needs one finite std for each dimension of a frame")
        return sizes

    def held(self, attack: Attack | None, threat: Threat) -> Adversary:
        paper = self.protocol == "paper"
        spares = paper and threat.on == "observations" and threat.amount is None  # a delay needs the first frame
        return Adversary(attack=attack, threat=threat, scale=self.scale, disclosed=paper, spares_first=spares)
