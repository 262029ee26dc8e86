"""`kit.Adam` against the same class built on `torch.optim.Adam(fused=True)`, in CPU time on one thread.

Usage: python benchmarks/plumbing.py
"""

import copy
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from statistics import median

import torch
from torch import Tensor

from robustbench_rl import kit

# The layers and the batch.
NETWORKS = {
    "a Q network of two layers of 64": ([4, 64, 64, 2], 256),
    "an actor of two layers of 128": ([11, 128, 128, 3], 256),
    "an actor of three layers of 256": ([11, 256, 256, 256, 3], 256),
}
TURNS, UPDATES = 21, 100


class TorchsAdam:
    """What `kit.Adam` would be with torch's optimizer inside."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.parameters = list(parameters)
        self.optimizer = torch.optim.Adam(self.parameters, lr, fused=True, capturable=self.parameters[0].is_cuda)

    def descend(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self.optimizer.step()


SIDES = {"ours": kit.Adam, "torch's": TorchsAdam}


def first_step(side: str) -> tuple[float, float]:
    """The seconds and megabytes that a process pays for its first optimizer and step."""
    weight = torch.ones(3, requires_grad=True)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    SIDES[side]([weight], 1e-3).descend(weight.square().sum())
    return time.process_time() - before[1], (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before[0]) / 1024


def updates(sizes: list[int], batch: int) -> str:
    """Whole updates, with the forward and backward passes. The sides take turns."""
    torch.manual_seed(0)
    start, x, y = kit.mlp(sizes), torch.randn(batch, sizes[0]), torch.randn(batch, sizes[-1])
    networks = [copy.deepcopy(start) for _ in SIDES]
    optimizers = [make(network.parameters(), 1e-4) for make, network in zip(SIDES.values(), networks, strict=True)]
    ours, theirs = times = [], []
    for _ in range(TURNS):
        for network, optimizer, taken in zip(networks, optimizers, times, strict=True):
            began = time.process_time()
            for _ in range(UPDATES):
                optimizer.descend((network(x) - y).square().mean())
            taken.append((time.process_time() - began) / UPDATES * 1e6)
    ratio = median(b / a for a, b in zip(ours, theirs, strict=True))
    same = all(map(torch.equal, *(network.parameters() for network in networks)))
    return f"{median(ours):,.0f} µs | {median(theirs):,.0f} µs | {ratio:.2f} | {'equal' if same else 'different'}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:]:
        print(json.dumps(first_step(sys.argv[1])))
        sys.exit()
    for side in SIDES:
        runs = [json.loads(subprocess.check_output([sys.executable, __file__, side])) for _ in range(3)]
        print("The first step, {}: {:.2f} s and {:.0f} MB".format(side, *map(median, zip(*runs, strict=True))))
    print("\n| An update of | Ours | Torch's | Ratio | Weights |\n|---|---|---|---|---|")
    for name, (sizes, batch) in NETWORKS.items():
        print(f"| {name} | {updates(sizes, batch)} |")
