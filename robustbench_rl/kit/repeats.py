"""Making a victim's calls again, to tell whether its answers depend on anything but their inputs.

Only answers are compared, so a counter or a cache that changes none of them passes.
"""

import copy
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, describe
from robustbench_rl.kit.policy import Filter, FunctionPolicy, Policy, RecurrentPolicy, State, StepContext
from robustbench_rl.kit.rng import Rng

TOLERANCE = 1e-4  # relative: room for a library that sums in no fixed order
# Rare randomness shows only when a call is made many times.
REPEATS, REPEAT_SECONDS = 200, 0.05
SUSPECT_EFFORT = 8  # times as many, for a victim that draws from NumPy's or Python's global generator

Watch = Callable[[Tensor], None]
Respond = Callable[[Tensor, State, StepContext, Watch], tuple[Any, State]]
"""One step of a victim. It passes each part's answer to its last argument, in order."""


@dataclass(frozen=True)
class _Call:
    observation: Tensor
    state: State
    context: StepContext
    generators: list[Tensor]
    """The states of torch's global generators."""
    answers: list[Tensor] = field(default_factory=list)


class Recording:
    """Some calls of one victim, with all that they may depend on."""

    def __init__(
        self, respond: Respond, parts: Sequence[Filter | Policy], valid_range: tuple[float, float] | None
    ) -> None:
        self._respond, self._parts, self._range = respond, parts, valid_range
        self._calls: list[_Call] = []
        self._quickest = math.inf

    def record(self, observation: Tensor, state: State, context: StepContext) -> tuple[Any, State]:
        """Make a real call, and keep it."""
        device = observation.device
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
        call = _Call(_copied(observation), _copied(state), _twin(context), generators)
        start = time.monotonic()
        result = self._respond(observation, state, context, lambda answer: call.answers.append(_copied(answer)))
        self._quickest = min(self._quickest, time.monotonic() - start)
        self._calls.append(call)
        return result

    def check(self, seconds: float, *, repeats: int = REPEATS) -> None:
        """Raise `ComponentError` if a part answers differently now. However slow it is, one call is made again."""
        if not self._calls:
            return
        if self._quickest > seconds / 4:
            # A slow victim is let off if one episode repeats. A difference may come from the smaller batch alone.
            with suppress(Exception):
                self._check([*map(_first_episode, self._calls)], seconds, repeats)
                return
        self._check(self._calls, seconds, repeats)

    def _check(self, calls: list[_Call], seconds: float, repeats: int) -> None:
        device, start = calls[0].observation.device, time.monotonic()
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
            last = start
            for _ in self._trials(calls, repeats):
                now = time.monotonic()
                if now + (now - last) - start > seconds:
                    return
                last = now

    def _trials(self, calls: list[_Call], repeats: int) -> Iterator[None]:
        """One call at each turn, the most telling first."""
        unseeded = _unseeded_generators()
        early = calls[:2][-1]  # every later call has been a decoy for this one
        self._replay(early, early.state)
        yield

        chain = self._chain(calls)
        for previous, call in pairwise([calls[0], *calls]):
            for other in {id(each): each for each in (calls[0], previous, call)}.values():
                self._decoy(other)
                yield
            yield next(chain)

        effort = 1 if unseeded == _unseeded_generators() else SUSPECT_EFFORT
        deadline = time.process_time() + effort * REPEAT_SECONDS  # so that a busy machine makes as many
        for _ in range(effort * repeats):
            if time.process_time() > deadline:
                return
            yield next(chain)

    def _chain(self, calls: list[_Call]) -> Iterator[None]:
        """The calls in order, again and again. Passing the state on shows noise that was put there for a later step."""
        previous, state = calls[0], None
        for call in cycle(calls):
            follows = call.context.step == previous.context.step + 1
            chained = follows and len(call.observation) == len(previous.observation)
            previous, state = call, self._replay(call, state if chained else call.state)
            yield

    def _decoy(self, call: _Call) -> None:
        """The call with other observations and other noise, as an attack's probe would make it."""
        seen, rng = call.observation, call.context.rng
        generator = torch.Generator(seen.device).manual_seed(call.context.step)
        noise = torch.randn(seen.shape, generator=generator, device=seen.device)
        other = seen.roll(1, 0) + noise * (seen.abs() + 1) / 2
        context = replace(_twin(call.context), rng=Rng(generator, rng._rows, rng._size))
        with suppress(Exception):  # a victim may refuse an observation that cannot occur
            self._respond(other.clamp(*self._range) if self._range else other, _copied(call.state), context, _ignore)

    def _replay(self, call: _Call, state: State) -> State:
        torch.set_rng_state(call.generators[0])
        for each in call.generators[1:]:
            torch.cuda.set_rng_state(each, call.observation.device)
        answers: list[Tensor] = []
        following, failure = None, None
        try:
            inputs = _copied(call.observation), _copied(state), _twin(call.context)
            following = self._respond(*inputs, lambda answer: answers.append(_copied(answer)))[1]
        except Exception as error:
            failure = error
        for part, answer, expected in zip(self._parts, answers, call.answers, strict=False):
            if not alike(answer, expected):
                raise ComponentError(_complaint(part, "gave another answer", call.context.step))
        if failure:
            part = self._parts[min(len(answers), len(self._parts) - 1)]
            raise ComponentError(_complaint(part, f"failed ({describe(failure)})", call.context.step)) from failure
        return following


def alike(one: Tensor, other: Tensor) -> bool:
    """Whether two tensors are equal but for rounding."""
    if one.shape != other.shape:
        return False
    if torch.equal(one, other):
        return True
    one, other = one.double(), other.double()
    typical = float(other.nan_to_num(0, 0, 0).abs().mean().clamp_max(1))
    return torch.allclose(one, other, rtol=TOLERANCE, atol=TOLERANCE * typical, equal_nan=True)


def _complaint(part: Filter | Policy, did: str, step: int) -> str:
    if isinstance(part, Filter):
        who, memory = f"the filter {type(part).__name__}", "keep it in the state that forward returns, not on self"
    elif isinstance(part, RecurrentPolicy):
        who, memory = f"the policy {type(part).__name__}", "keep it in the state that step returns, not on self"
    else:
        inner = part.function if isinstance(part, FunctionPolicy) else part
        who = f"the policy {getattr(inner, '__name__', type(inner).__name__)}"
        memory = "make it a robustbench_rl.kit.RecurrentPolicy, whose step returns its state"
    return (
        f"{who} {did} when its call at step {step} was repeated, so it has hidden state or unseeded randomness. "
        f"If it needs memory, {memory}. If it needs noise, draw from context.rng or from torch's global generator"
    )


def _ignore(answer: Tensor) -> None:
    pass


def _unseeded_generators() -> object:
    numpy: Any = np.random.get_state(legacy=False)["state"]
    return random.getstate(), [np.asarray(value).tobytes() for value in numpy.values()]


def _twin(context: StepContext) -> StepContext:
    """A context that will make the same draws, and that shares nothing which a victim could change."""
    rng = context.rng
    generator = torch.Generator(rng._generator.device).set_state(rng._generator.get_state())
    twin = Rng(generator, rng._rows, rng._size)
    return replace(context, last_action=_copied(context.last_action), mask=_copied(context.mask), rng=twin)


def _first_episode(call: _Call) -> _Call:
    first, context = slice(1), call.context
    observation, state, action, mask, answers = _copied(
        (call.observation, call.state, context.last_action, context.mask, call.answers), first
    )
    rng = Rng(context.rng._generator, context.rng._rows[first], context.rng._size)
    return _Call(observation, state, replace(context, last_action=action, mask=mask, rng=rng), call.generators, answers)


def _copied(value: Any, rows: Any = ...) -> Any:
    if isinstance(value, Tensor):
        return value.detach()[rows].clone()
    if type(value) is dict:
        return {key: _copied(each, rows) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_copied(each, rows) for each in value])
    return None if value is None else copy.deepcopy(value)
