"""An ONNX file in ONNX Runtime, which is given the bytes of its files and can open none itself."""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustbench_rl.plugin import InputError
from robustbench_rl_plugins.agents.checkpoints import damaged, read_bytes

Array = NDArray[Any]
# How a tensor names its external data: the key, and then the length of the name, which is below 128 or takes two bytes.
LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


class OnnxGraph:
    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or its official builds report to Microsoft
        try:
            import onnxruntime
        except ImportError:
            raise InputError("ONNX files need ONNX Runtime. Install it with: pip install onnxruntime") from None
        self.path, self.content = path, read_bytes(path)
        self.data = _external_data(path, self.content)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # sums then keep their order
        options.log_severity_level = 4  # errors are raised as well as logged
        if data := self.data:
            options.add_external_initializers_from_files_in_memory(
                [*data], [*data.values()], [*map(len, data.values())]
            )
        with tempfile.TemporaryDirectory() as empty:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", empty)
            try:
                self.session = onnxruntime.InferenceSession(
                    self.content, options, ["CPUExecutionProvider"], enable_fallback=0, read_config_from_model=0
                )
            except Exception as error:
                raise damaged(
                    path, f"not a model that ONNX Runtime can load. Export it again: {brief(error)}"
                ) from None
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map

    def __deepcopy__(self, memo: object) -> Self:
        """A session cannot be copied, and never changes."""
        return self

    @property
    def hashes(self) -> dict[str, str]:
        return {f"data:{name}": hashlib.sha256(content).hexdigest() for name, content in self.data.items()}

    def shape(self, name: str) -> list[int]:
        """An input's, with 1 for each free axis."""
        return [size if isinstance(size, int) else 1 for size in self.inputs[name].shape]

    def run(self, outputs: list[str], given: Mapping[str, Array]) -> list[Array]:
        return self.session.run(outputs, {name: self._typed(name, value) for name, value in given.items()})

    def _typed(self, name: str, value: Array) -> Array:
        kind = self.inputs[name].type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if kind == "float" else kind)
        if dtype.kind in "iu":
            value = np.rint(value.astype(float)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return value.astype(dtype, copy=False)


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _external_data(path: Path, content: bytes) -> dict[str, bytes]:
    """The files of weights that it names. Any that this misses is looked for in an empty folder."""
    data = {}
    for found in LOCATION.finditer(content):
        length = sum((byte & 127) << 7 * place for place, byte in enumerate(found[1]))
        if (name := content[found.end() : found.end() + length].decode(errors="replace")) in data:
            continue
        file = (path.parent / name).resolve()
        if not (file.is_relative_to(path.resolve().parent) and file.is_file()):
            raise InputError(
                f"{path} keeps weights in {name!r}, which is not a file in its folder. Put that there. "
                "For a cluster, join them into one file: onnx.save(onnx.load(FILE), NEW_FILE)"
            )
        data[name] = read_bytes(file)
    return data
