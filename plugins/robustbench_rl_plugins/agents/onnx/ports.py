"""What each input and output of a graph is for. Whatever the file leaves in doubt, the user has to say."""

import math
import re

import numpy as np

from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import OWN_LOADER
from robustbench_rl_plugins.agents.onnx.graph import Array, OnnxGraph, brief

MASKS = ("action_masks", "action_mask")


class Ports:
    """Plays any number of rows, whatever the graph's own batch."""

    def __init__(self, graph: OnnxGraph, task: Task, named: str | None) -> None:
        self.graph, names = graph, [*graph.inputs]
        keys = [*getattr(task.observation_layout, "keys", list)()]
        if named:
            seen = [named] if named in names else named.split("+")
        else:
            seen = keys if keys and {*keys} <= {*names} else names[:1]
        others = [name for name in names if name not in seen]
        self.masks = [name for name in others if name in MASKS]
        self.states = {name: output for name in others if (output := _next_state(name, graph.outputs))}
        if not seen or sorted([*seen, *self.masks, *self.states]) != sorted(names):
            likely = [name for name in names if name not in MASKS and not _next_state(name, graph.outputs)]
            raise InputError(
                f"{graph.path} has the inputs {', '.join(names)}. Name those that share the observation, in its order, "
                f"as in input={'+'.join(likely)}. Each other must be action_masks, or a memory NAME_in with an output "
                f"NAME_out. Otherwise: {OWN_LOADER}"
            )
        lead, *rest = graph.inputs[seen[0]].shape or [1]
        self.batch = (lead if rest else 1) if isinstance(lead, int) else None
        if self.batch is None and (self.states or not all(isinstance(size, int) for size in rest)):
            self.batch = 1  # it does not say which free axis is the batch
        self.widths = {name: math.prod(graph.shape(name)) // (self.batch or 1) for name in seen}
        self.row_shape = tuple(graph.shape(seen[0])[bool(rest) :]) if len(seen) == 1 else (sum(self.widths.values()),)

    def blank_memory(self, count: int) -> list[Array]:
        return [np.zeros((count, *self.graph.shape(name)), np.float32) for name in self.states]

    def play(self, output: str, rows: Array, mask: Array, memory: list[Array]) -> tuple[Array, list[Array]]:
        """An episode with memory has a batch to itself, so the memory's axes need not be understood."""
        size, chosen, following = 1 if self.states else self.batch or len(rows), [], []
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            given = self._feed(rows[part], mask[part], [each[start] for each in memory])
            answer, *states = self.graph.run([output, *self.states.values()], given)
            chosen.append(answer.reshape(self.batch or size, -1)[:size])
            following.append(states)
        return np.concatenate(chosen)[: len(rows)], [
            np.stack(each).reshape(old.shape) for each, old in zip(zip(*following, strict=True), memory, strict=True)
        ]

    def _feed(self, rows: Array, mask: Array, memory: list[Array]) -> dict[str, Array]:
        """A short batch is filled up with its own rows."""
        given, start, count = dict.fromkeys(self.masks, mask), 0, self.batch or len(rows)
        for name, width in self.widths.items():
            given[name], start = rows[:, start : start + width], start + width
        for name, value in given.items():
            shape = self.graph.shape(name)
            value = value if len(value) == count else np.resize(value, (count, value.shape[1]))
            given[name] = value.reshape(shape if self.batch else (count, *shape[1:]))
        return given | dict(zip(self.states, memory, strict=True))

    def choose_output(self, task: Task, named: str | None) -> tuple[str, int]:
        """Its name and its width."""
        graph, count = self.graph, self.batch or 2
        names = [name for name in graph.outputs if name not in self.states.values()]
        try:
            blank = np.zeros((1, sum(self.widths.values()))), np.ones((1, task.action_size))
            memory = [each[0] for each in self.blank_memory(1)]
            answers = graph.run(names, self._feed(blank[0].repeat(count, 0), blank[1].repeat(count, 0), memory))
        except Exception as error:
            raise InputError(
                f"{graph.path} fails on the observations of {task.env_id}. Check the task, and that the export works "
                f"with a batch of {count}: {brief(error)}"
            ) from None
        found = {name: each for name, each in zip(names, answers, strict=True) if isinstance(each, np.ndarray)}
        widths = {name: each.size / count for name, each in found.items()}
        parts, size = len(task.choices), task.action_size
        real, whole = ((size, parts), (parts,)) if parts else ((size, 2 * size), ())
        fits = [name for name in found if widths[name] in (real if found[name].dtype.kind == "f" else whole)]
        # ML-Agents has a sampled output beside each of these. Among several outputs, one real number may be a value.
        likely = [name for name in fits if re.fullmatch(r"deterministic_\w+_actions", name)] or [
            name for name in fits if len(names) == 1 or widths[name] > 1 or found[name].dtype.kind != "f"
        ]
        if named in fits or (named is None and len(likely) == 1):
            return named or likely[0], int(widths[named or likely[0]])
        listed = ", ".join(f"{name} ({each.dtype}, shaped {each.shape})" for name, each in found.items())
        remedy = (
            f"Name the one with the actions, as in output={(likely or fits)[0]}. SB3's exports have it first"
            if fits
            else f"None fits the actions of {task.env_id}, {task.action_space}. Choose the task that it was trained on"
        )
        raise InputError(f"for a batch of {count}, {graph.path} has the outputs {listed}. {remedy}")


def _next_state(name: str, outputs: list[str]) -> str | None:
    """As from h_in to h_out, from state_ins to state_outs, or from state to next_state."""
    turned = re.sub(r"(?<=_)in(?=s?(_|$))", "out", name)
    return next((each for each in (turned, f"next_{name}") if each in outputs), None)
