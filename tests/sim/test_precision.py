"""Torch has two ways to set cuDNN's precision, and refuses the older once the newer has been used."""

import subprocess
import sys

PROGRAM = """
import torch
from robustbench_rl.sim.rollout import isolated

cudnn = torch.backends.cudnn
settings = lambda: (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic, cudnn.benchmark)
torch.backends.fp32_precision = "ieee"
for precision in ("ieee", "tf32"):
    cudnn.rnn.fp32_precision, cudnn.benchmark = precision, True
    before = settings()
    with isolated(torch.device("meta")):
        assert settings() == ("ieee", "ieee", True, False), settings()
    assert settings() == before, settings()
"""


def test_scoring_works_after_the_newer_way_and_leaves_it_as_it_was():
    """In a process of its own, because torch cannot go back."""
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
