"""Making a victim's calls again, to tell whether its answers depend on anything but their inputs.

Only answers are compared, so a counter or a cache that changes none of them passes.
"""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, describe
from robustbench_rl.kit.policy import Filter, Policy, RecurrentPolicy, State, StepContext, name_of
from robustbench_rl.kit.rng import Rng

TOLERANCE = 1e-4  # relative: room for a library that sums in no fixed order
# Rare randomness shows only when calls are made many times. A suspect draws from NumPy's or Python's global generator.
REPEATS, SUSPECT_REPEATS = 64, 1_024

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

    def record(self, observation: Tensor, state: State, context: StepContext) -> tuple[Any, State]:
        """Make a real call, and keep it."""
        device = observation.device
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
        call = _Call(_copied(observation), _copied(state), _twin(context), generators)
        result = self._respond(observation, state, context, lambda answer: call.answers.append(_copied(answer)))
        self._calls.append(call)
        return result

    def check(self, *, repeats: int = REPEATS) -> None:
        """Raise `ComponentError` if a part answers differently now. The calls are counted, never timed."""
        if not (calls := self._calls):
            return
        device, unseeded = calls[0].observation.device, _unseeded_generators()
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
            early = calls[:2][-1]  # every later call has been a decoy for this one
            self._replay(early, early.state)
            chain = self._chain(calls)
            for previous, call in pairwise([calls[0], *calls]):
                for other in {id(each): each for each in (calls[0], previous, call)}.values():
                    self._decoy(other)
                next(chain)
            for _ in range(SUSPECT_REPEATS if repeats and unseeded != _unseeded_generators() else repeats):
                next(chain)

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
        seen = call.observation
        generator = torch.Generator(seen.device).manual_seed(call.context.step)
        noise = torch.randn(seen.shape, generator=generator, device=seen.device)
        other = seen.roll(1, 0) + noise * (seen.abs() + 1) / 2
        rng = Rng(generator, torch.arange(len(seen), device=seen.device), len(seen))
        context = replace(_twin(call.context), rng=rng)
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
        memory = "keep it in the state that forward returns, not on self"
    elif isinstance(part, RecurrentPolicy):
        memory = "keep it in the state that step returns, not on self"
    else:
        memory = "make it a robustbench_rl.kit.RecurrentPolicy, whose step returns its state"
    return (
        f"{name_of(part)} {did} when its call at step {step} was repeated, so it has hidden state or unseeded "
        f"randomness. If it needs memory, {memory}. "
        "If it needs noise, draw from context.rng or from torch's global generator"
    )


def _ignore(answer: Tensor) -> None:
    pass


def _unseeded_generators() -> object:
    numpy: Any = np.random.get_state(legacy=False)["state"]
    return random.getstate(), [np.asarray(value).tobytes() for value in numpy.values()]


def _twin(context: StepContext) -> StepContext:
    """A context that will make the same draws, and that shares nothing which a victim could change."""
    action, mask, allowed = _copied((context.last_action, context.mask, context.action_mask))
    return replace(context, last_action=action, mask=mask, action_mask=allowed, rng=context.rng.copy())


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_copied(each) for each in value])
    return None if value is None else copy.deepcopy(value)
