"""Scoring stored cells again, and saying when reused ones were scored under other conditions."""

import json
from pathlib import Path

import pytest

import robustbench_rl
import toy_plugins
from helpers import cli, cli_json

RUN = "run --agent homing --attack none --jobs 1"
CERTIFY = "certify --agent homing --defense smoothing:sigma=0.1 --episodes 8 --jobs 1"


def stored():
    return {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}


def rewrite(change):
    (path,) = stored()
    change((result := json.loads(path.read_text()))["provenance"])
    path.write_text(json.dumps(result))


@pytest.mark.parametrize("line", [RUN, CERTIFY])
def test_rerun_replaces_a_result_and_keeps_it_if_the_cell_fails(line, monkeypatch):
    (first,) = cli_json(line)
    monkeypatch.setattr(toy_plugins.Points, "reset", lambda self, slots, seeds: self.x[slots])
    assert cli_json(line) == [first]
    assert cli_json(f"{line} --rerun --dry-run")[0]["action"] == "run"
    (second,) = cli_json(f"{line} --rerun")
    assert second["mean"] > first["mean"] and cli_json(line) == [second] and len(before := stored()) == 1
    monkeypatch.setattr(toy_plugins.Points, "step", lambda *_: 1 / 0)
    failed = cli(f"{line} --rerun")
    assert failed.exit_code == 1 and "stored result is kept" in failed.stderr and stored() == before


def test_rerun_keeps_a_trace_and_leaves_a_newer_format_alone():
    (first,) = cli_json(f"{RUN} --trace")
    assert cli_json(f"{RUN} --rerun")[0]["trace"] == first["trace"] is not None
    (path,) = stored()
    path.write_text('{"format": 2}')
    assert "upgrade" in cli_json(f"{RUN} --rerun", status=1)[0]["reason"] and path.read_text() == '{"format": 2}'


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda made: made["versions"].update(gymnasium="0.9"), "", "gymnasium 0.9 (now "),
        (lambda made: made.update(device="other"), "--device cpu", "the device other (now cpu)"),
    ],
)
def test_a_cell_from_other_conditions_is_said_so_until_it_is_rerun(change, flags, message):
    cli_json(RUN)
    rewrite(change)
    assert message in cli_json(f"{RUN} {flags} --dry-run")[0]["reason"]
    said = cli(f"{RUN} {flags}").stderr
    assert message in said and "1 of 1 cells" in said and "--rerun" in said
    assert "Warning" not in cli(f"{RUN} {flags} --rerun").stderr + cli(f"{RUN} {flags}").stderr


def test_two_devices_in_one_table_are_said_so_whatever_auto_means():
    cli_json(RUN)
    rewrite(lambda made: made.update(device="other"))
    for _ in ("beside a new cell", "beside a stored one"):
        assert (
            "1 of 2 cells are reused as they were scored with the device other"
            in cli(f"{RUN} --attack gaussian").stderr
        )


def test_a_failure_beside_a_good_result_is_cleared_when_that_is_reused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(toy_plugins.Points, "step", lambda *_: 1 / 0)
        cli_json(RUN, status=1)
    ((gap, failure),) = stored().items()
    cli_json(RUN)
    gap.write_bytes(failure)
    assert "Reusing 1" in cli(RUN).stderr
    assert [result.status for result in robustbench_rl.load_results()] == ["ok"]
