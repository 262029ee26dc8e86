"""Missing sensors."""

import torch
from torch import Tensor

from robustbench_rl.kit import Attack, AttackContext, Masked
from robustbench_rl.plugin import BuildContext, Unsupported
from robustbench_rl_plugins.attacks import MaskConfig


class Mask(Attack):
    """Each episode loses its own dimensions, drawn uniformly. A larger `dims` hides those of a smaller one too."""

    probes = False

    def __init__(self, context: BuildContext[MaskConfig]) -> None:
        self.dims, size = context.config.dims, context.task.observation_space.shape[0]
        units, which = context.config.units_on(context.task), ""
        self.protected = None if units is None else torch.tensor(units) == 0
        if units is not None:
            size, which = (
                sum(map(bool, units)),
                " in its attackable keys" if context.task.attackable_keys else " to choose from",
            )
        if self.dims > size:
            raise Unsupported(f"mask cannot hide {self.dims} dimensions of an observation that has {size}{which}")

    def perturb(self, observation: Tensor, context: AttackContext) -> Masked:
        draws = context.episode_rng.uniform(observation.shape)
        if self.protected is not None:
            draws = draws.masked_fill(self.protected.to(draws.device), torch.inf)
        return Masked(draws.argsort(1).argsort(1) < self.dims)
