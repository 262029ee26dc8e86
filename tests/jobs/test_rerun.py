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
    reset = toy_plugins.Points.reset

    def at_the_origin(self, slots, seeds):
        """But on validation seeds, so that no replay shows it."""
        return self.x[slots] if seeds[0] < 10**9 else reset(self, slots, seeds)

    monkeypatch.setattr(toy_plugins.Points, "reset", at_the_origin)
    assert cli_json(line) == [first]
    assert cli_json(f"{line} --rerun --dry-run")[0]["action"] == "run"
    (second,) = cli_json(f"{line} --rerun")
    assert second["mean"] > first["mean"] and cli_json(line) == [second] and len(before := stored()) == 1
    monkeypatch.setattr(toy_plugins.Points, "reset", lambda *given: reset(*given) if given[2][0] >= 10**9 else 1 / 0)
    failed = cli(f"{line} --rerun")
    assert failed.exit_code == 1 and "stored result is kept" in failed.stderr and stored() == before


def test_rerun_keeps_a_trace_and_leaves_a_newer_format_alone():
    (first,) = cli_json(f"{RUN} --trace")
    assert cli_json(f"{RUN} --rerun")[0]["trace"] == first["trace"] is not None
    (path,) = stored()
    path.write_text('{"format": 99}')
    assert "upgrade" in cli_json(f"{RUN} --rerun", status=1)[0]["reason"] and path.read_text() == '{"format": 99}'


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda made: made["versions"].update(torch="0.9"), "", "torch 0.9 (now "),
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


def test_a_cell_from_another_simulator_is_scored_afresh_and_the_old_one_is_kept():
    cli_json(RUN)
    rewrite(lambda made: made["versions"].update(gymnasium="0.9"))
    ((path, old),) = stored().items()
    path = path.rename(path.with_name("homing_none_none_old.json"))
    assert cli_json(f"{RUN} --dry-run")[0]["action"] == "run"
    assert cli_json(RUN)[0]["provenance"]["versions"]["gymnasium"] != "0.9"
    assert len(stored()) == 2 and stored()[path] == old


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
