"""Tracing a victim, checking the trace, and only then writing the file."""

import io
import json
import logging
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from robustbench_rl.errors import ComponentError, InputError, RobustBenchError, describe
from robustbench_rl.exporting import check
from robustbench_rl.exporting.exported import Exported, Port
from robustbench_rl.exporting.formats import Format
from robustbench_rl.exporting.function import INPUTS, OUTPUTS, Call, trace
from robustbench_rl.files import atomic
from robustbench_rl.kit import Policy, StepContext
from robustbench_rl.kit.policy import name_of
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.sim.victim import Victim
from robustbench_rl.version import __version__

DRAWS = (torch.ops.aten.randn.default, torch.ops.aten.rand.default)
LIBRARIES = ("torch", "numpy", "sympy", "onnx", "onnx_ir", "onnxscript", "onnxruntime", "robustbench_rl", "contextlib")


def write(victim: Victim, specs: Mapping[str, str], path: Path, format: Format) -> Exported:
    """A victim that cannot be exported raises `InputError`, and whatever is at `path` stays."""
    with isolated(torch.device("cpu")), torch.no_grad():
        torch.default_generator.manual_seed(0)
        try:
            calls = check.play(victim)
        except ComponentError as error:
            raise InputError(f"the victim cannot be exported: {error}") from None
        try:
            action, state = calls[0].answer(victim)
            description = {**specs, "version": __version__, "state": state.shape[1]}
            content, random = _checked(victim, calls, format, description)
        except Exception as error:
            raise _refusal(victim, calls, format, error) from None
    with atomic(path) as draft:
        draft.write_bytes(content)
    inputs = dict(zip(INPUTS, map(_port, calls[0].inputs(state.shape[1])), strict=False))
    outputs = dict(zip(OUTPUTS, map(_port, (action, state)), strict=True))
    steps = sum(len(call.observation) for call in calls)
    return Exported(path=path, **specs, inputs=inputs, outputs=outputs, random=random, checked_steps=steps)


def _port(value: Tensor) -> Port:
    return Port(dtype=str(value.dtype).removeprefix("torch."), shape=tuple(value.shape[1:]))


def _checked(
    victim: Victim, calls: Sequence[Call], format: Format, description: Mapping[str, object]
) -> tuple[bytes, bool]:
    """The file's bytes, and whether it draws noise."""
    with _silence():
        program = trace(victim, calls[0])
        random = any(node.target in DRAWS for node in program.graph.nodes)
        content, function = format(program, json.dumps({**description, "random": random}))
        check.compare(victim, calls, function)
    return content, random


@contextmanager
def _silence() -> Iterator[None]:
    """The exporters log, warn and print whole graphs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


class _Idle(Policy):
    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return torch.zeros_like(context.last_action)


def _refusal(victim: Victim, calls: Sequence[Call], format: Format, error: Exception) -> InputError:
    """It names the first filter with which the export fails even with no policy, or else the policy."""
    for count, part in enumerate(victim.filters, 1):
        states = (each.state and each.state._replace(filters=each.state.filters[:count], policy=None) for each in calls)
        fewer = [replace(call, state=state) for call, state in zip(calls, states, strict=True)]
        try:
            _checked(Victim(victim.task, _Idle(), victim.filters[:count]), fewer, format, {})
        except Exception as earlier:
            return InputError(f"{name_of(part)} cannot be exported: {_reason(earlier)}")
    return InputError(f"{name_of(victim.policy)} cannot be exported: {_reason(error)}")


def _reason(error: BaseException) -> str:
    """In a line, with the place in the part's own code, where that is known."""
    if isinstance(error, RobustBenchError):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    text, place = describe(error).partition(" The error above")[0], ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "torch").partition(".")[0] not in LIBRARIES:
            place = f" at line {line} of {frame.f_code.co_filename}"
    if isinstance(error, GuardOnDataDependentSymNode) or "Boolean value of Tensor" in text:
        return f"it branches on a tensor's value or on the step{place}. Use torch.where, and `state is None` for step 0"
    if ".numpy()" in text:
        return f"it computes outside torch{place}, and a trace records only torch's own operations"
    if "Constraints violated" in text:
        return "it works for only some batch sizes when it is traced. Treat the rows together, with no loop over them"
    if missing := re.search(r"No ONNX function found for \S*op='([\w.]+)'", text):
        return f"ONNX has nothing for its operation {missing[1]}. Write a .pt2 file instead"
    return f"it fails{place} with {text[:300]}"
