"""ŝₜ = α·oₜ + (1 − α)·ŝₜ₋₁, starting from the first observation."""

from torch import Tensor

from robustbench_rl.kit import Filter, State, StepContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.defenses.ema import EmaConfig


class MovingAverage(Filter):
    def __init__(self, context: BuildContext[EmaConfig]) -> None:
        super().__init__()
        self.alpha = context.config.alpha

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        estimate = observation if state is None else state.lerp(observation, self.alpha)
        return estimate, estimate
