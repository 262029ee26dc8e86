"""The command that reports on a GPU, with a made-up GPU and made-up steps."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from helpers import ROOT

HANGING = "import signal, time; signal.signal(signal.SIGINT, lambda *_: exit('last words')); time.sleep(600)"


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu = SimpleNamespace(name="Made Up 9", total_memory=24e9, major=8, minor=9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: gpu)
    return importlib.import_module("cuda_report")


def test_with_no_device_it_says_so_and_writes_nothing(report, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert report.main([]) == 2
    assert "There is no CUDA device" in capsys.readouterr().err and not list(Path().iterdir())


def test_the_files_that_it_runs_are_there(report):
    files = [word for _, words, _ in report.STEPS for word in words if word.endswith(".py")]
    assert len(files) == len(report.STEPS) and all((ROOT / name).is_file() for name in files)


def test_each_step_is_reported_however_it_ends(report, monkeypatch):
    steps = [
        ("Hanging", ["-c", HANGING], 0.004),
        ("Failing", ["-c", "import os; print('start', 'x' * 10**6); exit(os.getcwd() + ' \\u03c3')"], 1),
        ("Passing", ["-c", "print('| a | 2 |')"], 1),
    ]
    monkeypatch.setattr(report, "STEPS", steps)
    assert report.main([]) == 1
    text = Path("cuda-report.md").read_text(encoding="utf-8")
    for part in ("Made Up 9, 24 GB", torch.__version__, "Hanging: ran out of time", "Failing: failed, with status 1"):
        assert part in text
    assert "last words" in text and "start x" in text and ". σ" in text and "| a | 2 |" in text
    assert len(text) < 30_000 and str(ROOT) not in text
    monkeypatch.setattr(report, "STEPS", steps[2:])
    assert report.main(["--output", "other.md"]) == 0 and "Passing: passed" in Path("other.md").read_text()


def test_a_report_that_cannot_be_written_is_refused_before_any_step(report, monkeypatch, capsys):
    monkeypatch.setattr(report, "perform", None)
    with pytest.raises(SystemExit):
        report.main(["--output", "no/such/folder.md"])
    assert "cannot write" in capsys.readouterr().err
