"""Filters, frame stack and policy as one pure function, and an attack's read-only view of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, InputError, Unsupported
from robustbench_rl.kit import Filter, Policy, RecurrentPolicy, Response, Rng, State, StepContext
from robustbench_rl.kit.choices import action_of, by_part, output_of
from robustbench_rl.kit.frames import by_row, push
from robustbench_rl.kit.policy import map_rows, tensors_in
from robustbench_rl.kit.repeats import Watch
from robustbench_rl.kit.rng import Streams
from robustbench_rl.plugin import Task


class Smoothing(Filter):
    """Gaussian noise on each frame, unclipped."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        return observation + self.sigma * context.rng.normal(observation.shape), None


class VictimState(NamedTuple):
    """All that a victim remembers."""

    filters: list[State]
    stack: Tensor | None
    policy: State


@dataclass(frozen=True)
class Victim:
    task: Task
    policy: Policy
    filters: Sequence[Filter] = ()

    @property
    def sigma(self) -> float | None:
        """The std of the smoothing noise, if that is the first thing that happens to a frame."""
        return self.filters[0].sigma if self.filters and isinstance(self.filters[0], Smoothing) else None

    def respond(
        self, observation: Tensor, state: VictimState | None, context: StepContext, watch: Watch | None = None
    ) -> tuple[Response, VictimState]:
        """The response to one frame, and the state that would follow it. `state` is None at step 0.

        `watch` gets each filter's estimate, and then the policy's output.
        """
        state = state or VictimState([None] * len(self.filters), None, None)
        following = []
        for each, memory in zip(self.filters, state.filters, strict=True):
            estimate, memory = _continued(each, observation, memory, context)
            expect_shape(estimate, observation.shape, f"the filter {type(each).__name__}")
            if watch:
                watch(estimate)
            observation = estimate
            following.append(memory)
        stack = push(state.stack, observation, self.task.frames, context.first)
        response, memory = self.decide(stack, state.policy, context)
        if watch:
            watch(response.output)
        return response, VictimState(following, stack, memory)

    def decide(self, stack: Tensor, memory: State, context: StepContext) -> tuple[Response, State]:
        """The policy's part alone."""
        # The copy keeps the stack whole under a policy that normalises in place.
        if isinstance(self.policy, RecurrentPolicy):
            returned = _continued(self.policy.step, stack.clone(), memory, context)
            if not (isinstance(returned, tuple) and len(returned) == 2):
                raise ComponentError("a recurrent policy's step returns a pair: its output, and its next state")
            output, memory = returned
        else:
            output = self.policy.act(stack.clone(), context)
        expect_shape(output, (len(stack), self.task.action_size), "the policy")
        if context.action_mask is not None and self.policy.heeds_masks:
            output = self._allowed(output, context.action_mask)
        return Response(output=output, action=action_of(output, self.task), policy_input=stack), memory

    def sent(self, action: Tensor) -> Tensor:
        """Its actions as the task's environments take them."""
        starts = self.task.action_starts
        return action - action.new_tensor(starts) if starts and not self.policy.heeds_starts else action

    def _allowed(self, scores: Tensor, mask: Tensor) -> Tensor:
        """With minus infinity for the masked actions, and for no others."""
        expect_shape(mask, scores.shape, "the environment's action mask")
        scores = scores.float().clamp_min(torch.finfo(torch.float32).min).masked_fill(~mask, -torch.inf)
        if not torch.compiler.is_exporting() and by_part(scores, self.task).isneginf().all(-1).any():
            raise ComponentError("the environment's mask allows no action. Let it allow one, or end the episode")
        return scores

    def step(self, observation: Any, memory: State = None, action_mask: Any = None) -> tuple[Response, State]:
        """Implements `kit.FrozenVictim`, for a loop that is not the runner's."""
        frames, shape = torch.as_tensor(observation).float(), self.task.observation_space.shape
        single = frames.shape == shape
        if not single and frames.shape[1:] != shape:
            raise InputError(f"an observation has shape {shape}, or a batch axis and then that, not {(*frames.shape,)}")
        frames, device = frames.reshape(-1, *shape).clone(), frames.device
        count = len(frames)
        step, last_action, state = memory or (0, frames.new_zeros(count, self.task.action_size), None)
        streams = Streams(int(torch.randint(2**62, ())), range(1), count)
        rng = streams.open("victim", step, torch.arange(count, device=device))
        if action_mask is not None:
            action_mask = torch.as_tensor(action_mask, device=device).reshape(count, -1) != 0
        elif self.task.masked:
            raise InputError(f"{self.task.env_id} masks its actions. Pass each step's mask as action_mask=")
        context = StepContext(step=step, last_action=last_action, rng=rng, action_mask=action_mask)
        response, state = self.respond(frames, map_rows(torch.clone, state), context)
        memory = step + 1, output_of(response.action, self.task), state
        return Response(**{name: value[0] for name, value in vars(response).items()}) if single else response, memory


def _continued(
    part: Callable[..., tuple[Tensor, State]], seen: Tensor, memory: State, context: StepContext
) -> tuple[Tensor, State]:
    """Call a filter or a recurrent policy. Episodes that restart now get what it gives at step 0, with no state."""
    if memory is not None and isinstance(context.step, Tensor):
        return _both_ways(part, seen, memory, context)
    if memory is None or context.first is None or not len(rows := context.first.nonzero()[:, 0]):
        return part(seen, memory, context)
    fresh = replace(_of_rows(context, rows, context.rng.select(rows)), step=0)
    started = part(seen[rows], None, fresh)
    return _merged(started, part(seen, memory, context), lambda new, old: old.index_copy(0, rows, new))


def _both_ways(
    part: Callable[..., tuple[Tensor, State]], seen: Tensor, memory: State, context: Any
) -> tuple[Tensor, State]:
    """The same in an export, which cannot pick rows by their values. Every row both starts and continues."""

    def chosen(new: Tensor, old: Tensor) -> Tensor:
        kind = old.dtype if old.is_floating_point() else torch.long  # ONNX Runtime cannot choose between bools
        return new.to(kind).where(by_row(context.first, old), old.to(kind)).to(old.dtype)

    started = part(seen.clone(), None, replace(context, step=0, first=None))
    memory = _merged(started[1], memory, chosen)  # a part may fail on a state of zeros
    return _merged(started, part(seen, memory, replace(context, step=context.step.clamp_min(1), first=None)), chosen)


def _merged(started: State, running: State, merge: Callable[[Tensor, Tensor], Tensor]) -> State:
    parts = tensors_in(started)

    def merged(old: Tensor) -> Tensor:
        if not parts or parts[0].shape[1:] != old.shape[1:]:
            raise Unsupported("the victim's state changes its shape, so its episodes cannot restart within a batch")
        return merge(parts.pop(0).to(old), old)

    return map_rows(merged, running)


def _of_rows(context: StepContext, index: Tensor, rng: Rng) -> StepContext:
    """The context of some rows, which may repeat."""
    chosen: Any = {name: x.index_select(0, index) for name, x in vars(context).items() if isinstance(x, Tensor)}
    return replace(context, rng=rng, **chosen)


def expect_shape(value: Any, shape: Sequence[int], who: str) -> None:
    if not isinstance(value, Tensor):
        raise ComponentError(f"{who} returned {type(value).__name__}, not a tensor")
    if value.shape != tuple(shape):
        raise ComponentError(f"{who} returned shape {tuple(value.shape)}, not {tuple(shape)}")


class VictimProbe:
    """Implements `kit.Probe`. The victim gets copies, so even a filter that writes to its state does no harm."""

    def __init__(
        self, victim: Victim, state: State, context: StepContext, random: bool, unattacked: State = None
    ) -> None:
        """`unattacked` is the memory of a recurrent policy that has seen only true frames."""
        self._victim, self._state, self._context, self._unattacked = victim, state, context, unattacked
        self.random = random

    def __call__(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        def respond(flat: Tensor, index: Tensor, context: StepContext) -> Response:
            return self._victim.respond(flat, map_rows(lambda x: x.index_select(0, index), self._state), context)[0]

        return self._try(respond, observation, rows)

    def undefended(self, policy_input: Tensor) -> Response:
        def respond(flat: Tensor, index: Tensor, context: StepContext) -> Response:
            return self._victim.decide(flat, map_rows(lambda x: x.index_select(0, index), self._unattacked), context)[0]

        return self._try(respond, policy_input, None)

    def q(self, policy_input: Tensor, action: Tensor) -> Tensor:
        task = self._victim.task
        leading = action.shape if task.discrete else action.shape[:-1]
        with torch.set_grad_enabled(policy_input.requires_grad or action.requires_grad):
            inputs = policy_input.expand(*leading, *task.input_shape).flatten(0, len(leading) - 1)
            policy, actions = self._victim.policy, action.flatten(0, len(leading) - 1)
            if not isinstance(policy, RecurrentPolicy) or type(policy).q_step is RecurrentPolicy.q_step:
                return policy.q(inputs.clone(), actions).reshape(*leading, -1)
            context, copies = self._context, leading[:-1].numel()
            if leading[-1] != len(context.last_action):
                raise ComponentError("a critic with memory is asked about all the running episodes at once")
            index = torch.arange(leading[-1], device=inputs.device).repeat(copies)
            memory = map_rows(lambda x: x.index_select(0, index), self._unattacked)
            context = _of_rows(context, index, context.rng.repeat(copies))
            return policy.q_step(inputs.clone(), actions, memory, context).reshape(*leading, -1)

    def _try(
        self, respond: Callable[[Tensor, Tensor, StepContext], Response], tried: Tensor, rows: Tensor | None
    ) -> Response:
        """Flatten candidates into one batch, in which `index` says whose episode each row is."""
        context = self._context
        leading = tried.shape[: -len(self._victim.task.input_shape)]
        rng = context.rng if rows is None else context.rng.select(rows)
        if rows is None:
            rows = torch.arange(len(context.last_action), device=tried.device)
        if not leading or leading[-1] != len(rows):
            raise ComponentError(f"the attack probed {len(rows)} episodes with shape {tuple(tried.shape)}")
        copies = leading[:-1].numel()
        index = rows if copies == 1 else rows.repeat(copies)
        context = _of_rows(context, index, rng.repeat(copies))
        before = None if self.random else self._generator_states()
        with torch.set_grad_enabled(tried.requires_grad):
            response = respond(tried.flatten(0, len(leading) - 1).clone(), index, context)
            self.random = before is None or not all(map(torch.equal, before, self._generator_states()))
            return Response(**{name: value.unflatten(0, leading) for name, value in vars(response).items()})

    def _generator_states(self) -> list[Tensor]:
        device = self._context.last_action.device
        on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
        return [self._context.rng._generators[0].get_state(), torch.get_rng_state(), *on_gpu]
