"""Writing ONNX files with torch's own exporter."""

import warnings

import torch


class Forward(torch.nn.Module):
    """A network with another `forward`, which gets the network and then the inputs."""

    def __init__(self, function, network):
        super().__init__()
        self.function, self.network = function, network

    def forward(self, *inputs):
        return self.function(self.network, *inputs)


def export_onnx(network, inputs, outputs=None, free=False):
    """Write policy.onnx. `inputs` are examples by name, and `free` frees their first axes."""
    names = {"input_names": [*inputs], "output_names": outputs}
    axes = {name: {0: "batch"} for name in inputs} if free else None
    with warnings.catch_warnings(action="ignore"):  # this is the exporter that the libraries use, and it is deprecated
        torch.onnx.export(network, (*inputs.values(),), "policy.onnx", dynamic_axes=axes, dynamo=False, **names)
