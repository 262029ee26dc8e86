"""Filters, frame stack and policy as one pure function, and an attack's read-only view of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Filter, Policy, Response, State, StepContext
from robustbench_rl.kit.frames import push
from robustbench_rl.plugin import Task


def map_rows(function: Callable[[Tensor], Tensor], state: State) -> State:
    """Apply a function to every tensor of a nested state."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, dict):
        return {key: map_rows(function, value) for key, value in state.items()}
    if isinstance(state, tuple | list):
        items = [map_rows(function, value) for value in state]
        return getattr(state, "_make", type(state))(items)
    raise ComponentError(
        f"a state holds only tensors with one row per episode, in tuples, lists and dicts, not {type(state).__name__}"
    )


class Smoothing(Filter):
    """Gaussian noise on each frame, unclipped."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        return observation + self.sigma * context.rng.normal(observation.shape), None


@dataclass(frozen=True)
class Victim:
    task: Task
    policy: Policy
    filters: Sequence[Filter] = ()

    def respond(self, observation: Tensor, state: State, context: StepContext) -> tuple[Response, State]:
        """The response to one frame, and the state that would follow it. `state` is None at step 0."""
        memories, stack = state or ([None] * len(self.filters), None)
        following = []
        for each, memory in zip(self.filters, memories, strict=True):
            estimate, memory = each(observation, memory, context)
            expect_shape(estimate, observation.shape, f"the filter {type(each).__name__}")
            observation = estimate
            following.append(memory)
        stack = push(stack, observation, self.task.frames)
        return self.decide(stack, context), (following, stack)

    def decide(self, stack: Tensor, context: StepContext) -> Response:
        # The copy keeps the stack whole under a policy that normalises in place.
        output = self.policy.act(stack.clone(), context)
        expect_shape(output, (len(stack), self.task.action_size), "the policy")
        return Response(output=output, action=output.argmax(1) if self.task.discrete else output, policy_input=stack)


def expect_shape(value: Any, shape: Sequence[int], who: str) -> None:
    if not isinstance(value, Tensor):
        raise ComponentError(f"{who} returned {type(value).__name__}, not a tensor")
    if value.shape != tuple(shape):
        raise ComponentError(f"{who} returned shape {tuple(value.shape)}, not {tuple(shape)}")


class VictimProbe:
    """Implements `kit.Probe`. The victim gets copies, so even a filter that writes to its state does no harm."""

    def __init__(self, victim: Victim, state: State, context: StepContext, random: bool) -> None:
        self._victim, self._state, self._context = victim, state, context
        self.random = random

    def __call__(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        def respond(flat: Tensor, index: Tensor, context: StepContext) -> Response:
            return self._victim.respond(flat, map_rows(lambda x: x.index_select(0, index), self._state), context)[0]

        return self._try(respond, observation, rows)

    def undefended(self, policy_input: Tensor) -> Response:
        return self._try(lambda flat, _, context: self._victim.decide(flat, context), policy_input, None)

    def q(self, policy_input: Tensor, action: Tensor) -> Tensor:
        task = self._victim.task
        leading = action.shape if task.discrete else action.shape[:-1]
        with torch.set_grad_enabled(policy_input.requires_grad or action.requires_grad):
            inputs = policy_input.expand(*leading, *task.input_shape).flatten(0, len(leading) - 1)
            return self._victim.policy.q(inputs.clone(), action.flatten(0, len(leading) - 1)).reshape(*leading, -1)

    def _try(
        self, respond: Callable[[Tensor, Tensor, StepContext], Response], tried: Tensor, rows: Tensor | None
    ) -> Response:
        """Flatten candidates into one batch, in which `index` says whose episode each row is."""
        context = self._context
        leading = tried.shape[: -len(self._victim.task.input_shape)]
        if rows is None:
            rows = torch.arange(len(context.last_action), device=tried.device)
        if not leading or leading[-1] != len(rows):
            raise ComponentError(f"the attack probed {len(rows)} episodes with shape {tuple(tried.shape)}")
        copies = leading[:-1].numel()
        index = rows.repeat(copies)
        context = replace(context, last_action=context.last_action[index], rng=context.rng.select(rows).repeat(copies))
        before = None if self.random else self._generator_states()
        with torch.set_grad_enabled(tried.requires_grad):
            response = respond(tried.flatten(0, len(leading) - 1).clone(), index, context)
            self.random = before is None or not torch.equal(before, self._generator_states())
            return Response(**{name: value.unflatten(0, leading) for name, value in vars(response).items()})

    def _generator_states(self) -> Tensor:
        device = self._context.last_action.device
        on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
        return torch.cat([self._context.rng._generator.get_state(), torch.get_rng_state(), *on_gpu])
