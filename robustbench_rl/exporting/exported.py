"""What was written, and how to call it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input or an output. Its `shape` is that of one row of the batch."""

    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Exported:
    """What `export` returns. As text, it says how to call the file."""

    path: Path
    task: str
    agent: str
    defense: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    random: bool
    """Whether the file draws noise at each call."""
    checked_steps: int

    def __str__(self) -> str:
        ports = [
            f"  {kind:<6}  {name:<11}  {port.dtype:<7}  [{', '.join(map(str, ('batch', *port.shape)))}]"
            for kind, named in (("input", self.inputs), ("output", self.outputs))
            for name, port in named.items()
        ]
        file, (width,) = repr(str(self.path)), self.inputs["state"].shape
        if self.path.suffix.lower() == ".onnx":
            given = ", ".join(f"{name!r}: {name}" for name in self.inputs)
            code = [
                f"victim = onnxruntime.InferenceSession({file})",
                f"state = numpy.zeros((1, {width}), numpy.float32)",
                f"action, state = victim.run(None, {{{given}}})",
            ]
        else:
            code = [
                f"victim = torch.export.load({file}).module()",
                f"state = torch.zeros(1, {width})",
                f"action, state = victim({', '.join(self.inputs)})",
            ]
        noise = (
            ["It draws new noise at every call, as the victim does. Load it once, and fix no seed."]
            if self.random
            else []
        )
        lines = [
            f"Wrote {self.path}: {self.agent} + {self.defense} on {self.task}.",
            *ports,
            f"It gave the victim's own actions on {self.checked_steps:,} steps of the task.",
            *noise,
            "Start each episode from a state of zeros, and make the last call at every step:",
            *(f"  {line}" for line in code),
        ]
        return "\n".join(lines)
