"""`Graphed` against a stand-in for torch's CUDA graphs, which logs what would be unsafe on a GPU."""

import gc
import warnings
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch

from robustbench_rl import kit
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import graphs

ONE = torch.ones(1)


@pytest.fixture
def log(monkeypatch):
    events, state = [], {"capturing": False, "mode": 0}

    class Graph:
        def __init__(self):
            self.born = len(events)

        def replay(self):
            stale = any(each.startswith("destroy") for each in events[self.born :])
            events.append("stale replay" if stale else "replay")

        def __del__(self):
            events.append("destroy while capturing" if state["capturing"] else "destroy")

    @contextmanager
    def capture(graph):
        events.append("capture")
        state["capturing"] = True
        try:
            yield
        finally:
            state["capturing"] = False

    stand_ins = {
        "CUDAGraph": Graph,
        "graph": capture,
        "stream": nullcontext,
        **dict.fromkeys(["Stream", "current_stream", "synchronize"], Mock()),
        "is_current_stream_capturing": lambda: state["capturing"],
        "get_sync_debug_mode": lambda: state["mode"],
        "set_sync_debug_mode": lambda mode: state.update(mode=mode),
    }
    for name, value in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(graphs, "_graphs", [])
    monkeypatch.delenv(graphs.SWITCH, raising=False)
    return events


class Owner:
    """As a learner is, it is in a reference cycle with its graph."""

    def __init__(self, during=lambda: None):
        self.during, self.graphed = during, kit.Graphed(self.double, torch.device("cuda"))

    def double(self, x):
        self.during()
        return 2 * x

    def call(self, times=graphs.WARMUP_CALLS + 2):
        return [float(self.graphed(ONE)) for _ in range(times)]


def test_a_dead_graph_is_destroyed_outside_any_capture_and_no_other_is_replayed_afterwards(log):
    lasting, passing = Owner(), [Owner()]
    lasting.call()
    passing[0].call()

    def collect():
        if torch.cuda.is_current_stream_capturing():
            passing.clear()
            gc.collect()

    collecting = Owner(collect)
    collecting.call()
    assert set(log) == {"capture", "replay"}
    Owner().call()
    assert log.count("destroy") == 3
    assert lasting.call() == [2] * 5
    assert log[-3:] == ["capture", "replay", "replay"] and set(log) == {"capture", "replay", "destroy"}


def test_a_function_that_waits_for_the_gpu_is_never_captured(log):
    def wait():
        if torch.cuda.get_sync_debug_mode() == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    with pytest.warns(UserWarning, match="without a CUDA graph") as said:
        assert Owner(wait).call() == [2] * 5
    assert (log, len(said), torch.cuda.get_sync_debug_mode()) == ([], 1, 0)


def test_nothing_runs_after_a_failed_capture(log):
    def fail():
        log.append("call")
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("operation not permitted when stream is capturing\nand more")

    with pytest.raises(ComponentError, match=r"is capturing\). Set ROBUSTBENCH_RL_EAGER=1"):
        Owner(fail).call()
    assert log[log.index("capture") :].count("call") == 1


def test_a_graph_inside_another_is_part_of_its_capture(log):
    inner = Owner()
    Owner(lambda: inner.call(1)).call()
    assert log.count("capture") == 1
