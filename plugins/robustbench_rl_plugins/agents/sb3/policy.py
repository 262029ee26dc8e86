"""An SB3 network behind its wrappers, as a policy."""

from typing import Any

from torch import Tensor, nn

from robustbench_rl.kit import Policy, RecurrentPolicy, Rng, State, StepContext, try_policy
from robustbench_rl.plugin import InspectContext
from robustbench_rl_plugins.agents.sb3.inputs import Inputs, Parts
from robustbench_rl_plugins.agents.sb3.normalize import check_constants


class Sb3Network(nn.Module):
    """A policy's networks, rebuilt or live."""

    recurrent: bool
    has_critic: bool

    def forward(self, parts: Parts, memory: State, rng: Rng | None) -> tuple[Tensor, State]:
        """The policy's output and its next memory. With `rng`, it samples."""
        raise NotImplementedError

    def q(self, parts: Parts, action: Tensor) -> Tensor:
        raise NotImplementedError


class Sb3Policy(Policy):
    """Acts as `model.predict` does."""

    obs_std: Tensor | None
    heeds_starts = False

    def __init__(self, inputs: Inputs, network: Sb3Network, deterministic: bool, warnings: list[str]) -> None:
        super().__init__()
        self.heeds_masks = inputs.maskable
        self.inputs, self.network, self.deterministic = inputs, network, deterministic
        self.warnings = [*warnings, *inputs.warnings]
        self.register_buffer("obs_std", inputs.obs_std())

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self.network(self.inputs(observation, None, 0)[0], None, self._rng(context))[0]

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        if not self.network.has_critic:
            return super().q(observation, action)
        return self.network.q(self.inputs(observation, None, 0)[0], action)

    def report(self, context: InspectContext[Any]) -> None:
        """An agent's inspection, once the policy is built."""
        try_policy(self, context.task)
        constants = [] if self.obs_std is None else check_constants(self.obs_std.numpy(), context.task)
        for warning in [*self.warnings, *constants]:
            context.warn(warning)
        if self.network.has_critic:
            context.offer("critic")

    def _rng(self, context: StepContext) -> Rng | None:
        return None if self.deterministic else context.rng


class Sb3RecurrentPolicy(Sb3Policy, RecurrentPolicy):
    """One with a clock, a frame stack or an LSTM."""

    def step(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        stacks, memory = state or (None, None)
        parts, stacks = self.inputs(observation, stacks, context.step)
        output, memory = self.network(parts, memory, self._rng(context))
        return output, (stacks, memory)

    def q_step(self, observation: Tensor, action: Tensor, state: State, context: StepContext) -> Tensor:
        if not self.network.has_critic:
            return self.q(observation, action)
        return self.network.q(self.inputs(observation, state and state[0], context.step)[0], action)


def assemble(inputs: Inputs, network: Sb3Network, warnings: list[str], *, deterministic: bool = True) -> Sb3Policy:
    remembers = network.recurrent or inputs.timed or inputs.frames > 1
    return (Sb3RecurrentPolicy if remembers else Sb3Policy)(inputs, network, deterministic, warnings)
