"""A victim as the step function plays it: what it is told, and what it remembers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Response, Rng, State, StepContext, output_of
from robustbench_rl.kit.choices import require_allowed
from robustbench_rl.kit.simulators import NO_CHOICE, NoAction
from robustbench_rl.kit.step import Batch, Delivery, Perturber, Transition, step
from robustbench_rl.plugin import Threat
from robustbench_rl.sim.victim import Victim

Respond = Callable[[Tensor, State, StepContext], tuple[Response, State]]
"""`Victim.respond`, or something that wraps it."""


@dataclass(frozen=True)
class Player:
    """Its state in a batch is its own last action, whatever then became of that, and the victim's state."""

    victim: Victim
    told: Threat | None = None
    explore: bool = False

    def situation(self, batch: Batch, rng: Rng, mask: Tensor | None = None) -> tuple[State, StepContext]:
        """All that the victim's next response depends on, besides its frames."""
        task = self.victim.task
        last, state = batch.victim or (batch.frames.new_zeros(len(batch.slots), task.action_size), None)
        return state, StepContext(
            step=min(batch.clock, batch.horizon - 1),
            last_action=last if batch.first is None else last.masked_fill(batch.first[:, None], 0),
            rng=rng,
            mask=mask,
            threat=self.told,
            explore=self.explore,
            first=batch.first,
            action_mask=batch.envs.action_masks(batch.slots) if task.masked else None,
        )

    def step(
        self, batch: Batch, rng: Rng, respond: Respond | None = None, perturbers: Sequence[Perturber] = ()
    ) -> Transition:
        """Play one step, in which the victim draws its noise from `rng`."""
        victim, response = self.victim, None

        def act(delivery: Delivery) -> tuple[Tensor, State]:
            nonlocal response
            state, context = self.situation(batch, rng, delivery.mask)
            response, state = (respond or victim.respond)(delivery.frames, state, context)
            action, chosen = victim.sent(response.action), output_of(response.action, victim.task)
            if victim.task.choices:  # a policy may rule an action out with a score of minus infinity
                action = action.masked_fill(response.output.isnan().any(1, keepdim=action.ndim > 1), NO_CHOICE)
                require_allowed(chosen, None if victim.policy.heeds_masks else context.action_mask)
            return action, (chosen, state)

        try:
            return step(batch, act, perturbers)
        except NoAction:
            who = "a defense's filter" if response and not torch.isfinite(response.policy_input).all() else "the policy"
            raise ComponentError(f"{who} returned NaN or infinity at step {batch.clock}") from None
