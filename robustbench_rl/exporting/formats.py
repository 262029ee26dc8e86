"""The two formats. Each turns a trace into a file's bytes, and loads those bytes again with their noise pinned."""

import io
import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from robustbench_rl.errors import InputError, Unsupported
from robustbench_rl.exporting import noise
from robustbench_rl.exporting.check import Function
from robustbench_rl.exporting.function import INPUTS, OUTPUTS

KEY = "robustbench_rl"
"""Under which a file holds its description."""
OPSET = 20
PINNED = f"""
<domain: "pinned", opset_import: ["": {OPSET}]>
Draw (like, pool) => (drawn) {{
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    drawn_size = Size(like)
    pool_size = Size(pool)
    counted = Range(zero, drawn_size, one)
    places = Mod(counted, pool_size)
    flat = Gather(pool, places)
    shape = Shape(like)
    drawn = Reshape(flat, shape)
}}
"""

Format = Callable[[ExportedProgram, str], tuple[bytes, Function]]
"""From a trace and its description."""


def format_of(path: Path) -> Format:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2") or path.is_dir():
        raise InputError(f"name a file that ends in .onnx or, for torch.export, in .pt2, not {path}")
    if suffix == ".pt2":
        return _pt2
    if missing := " ".join(name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)):
        raise InputError(f"writing ONNX needs the extra 'onnx'. Run: pip install {missing}. A .pt2 file needs none")
    return _onnx


def _pt2(program: ExportedProgram, description: str) -> tuple[bytes, Function]:
    """torch would pickle the example inputs and any constant but a plain tensor, so the file holds neither."""
    for name, value in program.constants.items():
        if type(value) not in (Tensor, torch.nn.Parameter):
            raise Unsupported(f"it holds a {type(value).__name__}, which only pickle could save. Use plain tensors")
        program.constants[name] = value.detach().clone()  # a view would bring all that it is a view of
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which has this machine's paths
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO(), extra_files={KEY: description})
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def function(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        with noise.Draws(pinned=True):
            return loaded(*inputs)

    return file.getvalue(), function


def _onnx(program: ExportedProgram, description: str) -> tuple[bytes, Function]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or its official builds report to Microsoft
    import onnx
    import onnxruntime

    names = INPUTS[: len(program.graph_signature.user_inputs)]
    converted: Any = torch.onnx.export(
        program,
        input_names=names,
        output_names=OUTPUTS,
        dynamic_shapes=[{0: "batch"} for _ in names],
        opset_version=OPSET,
        optimize=False,  # its rules take an added 1e-8 for zero, and drop it
        verbose=False,
    )
    model = converted.model_proto
    onnx.helper.set_model_props(model, {KEY: description})
    for node in model.graph.node:
        del node.metadata_props[:]  # which have this machine's paths
    content = model.SerializeToString()

    pools = {"RandomNormalLike": noise.NORMAL, "RandomUniformLike": noise.UNIFORM}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(pool.numpy(), name) for name, pool in pools.items())
    model.functions.append(onnx.parser.parse_function(PINNED))
    model.opset_import.append(onnx.helper.make_opsetid("pinned", 1))
    for node in model.graph.node:
        if node.op_type in pools:
            node.CopyFrom(onnx.helper.make_node("Draw", [*node.input, node.op_type], node.output, domain="pinned"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def function(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        given = {name: value.numpy() for name, value in zip(names, inputs, strict=True)}
        return [*map(torch.from_numpy, session.run(OUTPUTS, given))]

    return content, function
