import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from own_code import project  # noqa: F401
from own_files import POLICY

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("repeatable")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test has its own working folder, cache and Minari folder. Child processes find the toy plugins."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "site"), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def seeded():
    """No test's luck depends on the tests that ran before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def policy():
    Path("gain.txt").write_text("0.1")
    Path("my_policy.py").write_text(POLICY)
    return "python:factory=my_policy.py:make"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that no core waits for it at the end."""
    items.sort(key=lambda item: item.path.name != "test_paper_page.py")


@pytest.fixture
def ladder_alone(monkeypatch):
    """A search keeps to its task's ladder, where a test has no use for the breaking point."""
    for name in ("DOUBLINGS", "HALVINGS", "BISECTIONS", "PUSHES"):
        monkeypatch.setattr(f"robustbench_rl.building.search.{name}", 0)
